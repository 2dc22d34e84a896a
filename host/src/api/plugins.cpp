#include <sandhost/plugin.hpp>
#include <sandhost/plugins.hpp>

#include "backend/engine.hpp"
#include "config/plugin_search.hpp"
#include "runtime/workers.hpp"

namespace sandhost {
namespace detail {
namespace {

BackendConfig backend_using(const std::string& plugin, const Config& config) {
  BackendConfig chosen = config.backend("");
  if (chosen.plugin == plugin) return chosen;
  for (const auto& [name, backend] : config.backends) {
    if (backend.plugin == plugin) return backend;
  }
  chosen.name = chosen.plugin = plugin;
  chosen.options = chosen.origin = Node{.path = "backends." + plugin + ".options"};
  return chosen;
}

PluginReport examine(const std::string& name, const Config& config, const Log& log) {
  PluginReport report{.name = name};
  try {
    report.path = find_plugin(name, config.plugin_paths);
    const sandhost_plugin table = load_plugin(report.path, {}).table;
    if (name == report.path) report.name = plugin::view(table.name);
    report.version = plugin::view(table.version);
    report.options_schema = plugin::view(table.options_schema);

    const BackendConfig backend = backend_using(name, config);
    const PollableFlag never;
    Engine engine(backend, config, log);
    const BackendReport probed = engine.probe({Clock::now() + backend.start_timeout, never.fd()});
    report.isolation = probed.isolation;
    report.abilities = probed.abilities;
    report.extensions = engine.extensions();
  } catch (const std::exception& error) {
    report.problem = error.what();
  }
  return report;
}

}  // namespace
}  // namespace detail

std::vector<PluginReport> list_plugins(const HostOptions& options, const std::string& name) {
  const detail::Config config = detail::Config::load(options);
  const detail::Log log(options.log, config.log_level);
  detail::Strings names = detail::plugin_names(config.plugin_paths);
  for (const auto& [ignored, backend] : config.backends) {
    if (std::ranges::count(names, backend.plugin) == 0) names.push_back(backend.plugin);
  }
  if (!name.empty()) names = {name};
  std::vector<PluginReport> reports;
  detail::start_thread_without_signals([&] {
    for (const std::string& each : names) reports.push_back(detail::examine(each, config, log));
  }).join();
  return reports;
}

}  // namespace sandhost
