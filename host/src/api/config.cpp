// The functions that examine a config without a host.
#include <sandhost/config.hpp>

#include "config/explain.hpp"
#include "config/mistakes.hpp"
#include "config/show.hpp"
#include "config/sources.hpp"
#include "plugin/loader.hpp"

namespace sandhost {
namespace detail {
namespace {

// The fault goes to the deepest node under `node` whose path `message` begins with.
void add_outside_fault(const Node& node, const std::string& message, Faults& faults) {
  for (const Node& child : node.children) {
    if (message.starts_with(child.path + ": ") || message.starts_with(child.path + "."))
      return add_outside_fault(child, message, faults);
  }
  const std::string heading = node.path + ": ";
  faults.add(node, message.starts_with(heading) ? message.substr(heading.size()) : message);
}

// A config, with what it was made from.
struct ExaminedConfig {
  ExaminedConfig(const HostOptions& options, Faults& faults)
      : sources(ConfigSources::read(options, faults)), config(Config::read(sources, faults)) {}

  static ExaminedConfig valid(const HostOptions& options) {
    Faults faults;
    ExaminedConfig examined(options, faults);
    faults.throw_if_any();
    return examined;
  }

  ConfigSources sources;
  Config config;
};

}  // namespace
}  // namespace detail

std::vector<std::string> find_config_faults(const HostOptions& options,
                                            const ConfigRules& more_rules) {
  detail::Faults faults;
  faults.attempt([&] {
    const auto [sources, config] = detail::ExaminedConfig(options, faults);
    detail::check_plugins(config, faults);
    detail::find_mistakes(sources.root, config, faults);
    if (!more_rules) return;
    for (const std::string& message : more_rules(config.json))
      detail::add_outside_fault(sources.root, message, faults);
  });
  return faults.messages();
}

std::string show_config(const HostOptions& options) {
  const auto [sources, config] = detail::ExaminedConfig::valid(options);
  return detail::render_config(sources, config);
}

ConfigExplanation explain_config(const HostOptions& options, const ConfigQuestion& question) {
  const auto [sources, config] = detail::ExaminedConfig::valid(options);
  return detail::explain_request(sources.root, config, question);
}

}  // namespace sandhost
