// list_plugins, which probes plugins without a host.
#include <sandhost/plugin.hpp>
#include <sandhost/plugins.hpp>

#include <algorithm>

#include "config/plugin_search.hpp"
#include "plugin/async_plugin.hpp"
#include "plugin/loader.hpp"

namespace sandhost {
namespace detail {
namespace {

// Returns a config in which the default backend uses `plugin`. That backend is one that the config
// already has if possible, and otherwise has no options.
std::shared_ptr<const Config> config_using(const std::string& plugin, const Config& config) {
  auto changed = std::make_shared<Config>(config);
  if (config.backend("").plugin == plugin) return changed;
  for (const auto& [name, backend] : config.backends) {
    if (backend.plugin != plugin) continue;
    changed->default_backend = name;
    return changed;
  }
  BackendConfig& chosen = changed->backends.at(config.default_backend);
  chosen.name = chosen.plugin = plugin;
  chosen.options = chosen.origin = Node{.path = "backends." + plugin + ".options"};
  return changed;
}

Task<> probe_plugin(Runtime& runtime, std::shared_ptr<const Config> config, PluginReport& report) {
  const auto plugin = std::make_shared<AsyncPlugin>(runtime, config, config->backend(""));
  auto probe = [found = report](PluginInstance& instance, CallDeadline due) mutable {
    BackendReport probed = instance.probe(due);
    found.isolation = std::move(probed.isolation);
    found.abilities = std::move(probed.abilities);
    found.extensions = instance.extensions();
    return found;
  };
  BackgroundScope scope(runtime.loop);
  report =
      co_await plugin->call(AsyncPlugin::Lane::io, scope, plugin->new_deadline(), std::move(probe));
}

PluginReport examine(const std::string& name, const Config& config, Runtime& runtime) {
  PluginReport report{.name = name};
  try {
    report.path = find_plugin(name, config.plugin_paths);
    const sandhost_plugin table = load_plugin(report.path, {}).table;
    if (name == report.path) report.name = plugin::view(table.name);
    report.version = plugin::view(table.version);
    report.options_schema = plugin::view(table.options_schema);
    const std::shared_ptr<const Config> own_config = config_using(name, config);
    runtime.submit([&] { return probe_plugin(runtime, own_config, report); }).get();
  } catch (const std::exception& error) {
    report.problem = error.what();
  }
  return report;
}

}  // namespace
}  // namespace detail

std::vector<PluginReport> list_plugins(const HostOptions& options, const std::string& name) {
  const detail::Config config = detail::Config::load(options);
  detail::Strings names = detail::plugin_names(config.plugin_paths);
  for (const auto& [ignored, backend] : config.backends) {
    if (std::ranges::count(names, backend.plugin) == 0) names.push_back(backend.plugin);
  }
  if (!name.empty()) names = {name};
  detail::Runtime runtime(options.log, config.log_level, {}, config.buffer_budget);
  std::vector<PluginReport> reports;
  reports.reserve(names.size());
  for (const std::string& each : names) reports.push_back(detail::examine(each, config, runtime));
  // The plugins close in the background.
  runtime.drain([] {});
  return reports;
}

}  // namespace sandhost
