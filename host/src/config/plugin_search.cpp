#include "config/plugin_search.hpp"

#include <sandhost/result.hpp>

#include <fmt/core.h>

#include <set>
#include <string_view>
#include <system_error>

#include "base/error_text.hpp"
#include "base/install_paths.hpp"
#include "base/thread_check.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPluginPrefix = "libsandhost_";
constexpr std::string_view kPluginSuffix = ".so";

}  // namespace

Strings plugin_names(Strings folders) {
  assert_not_on_loop();
  folders.push_back(bundled_plugin_folder());
  std::set<std::string> names;
  for (const std::string& folder : folders) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder, ignored)) {
      const std::string name = entry.path().filename();
      if (name.starts_with(kPluginPrefix) && name.ends_with(kPluginSuffix)) {
        names.insert(name.substr(kPluginPrefix.size(),
                                 name.size() - kPluginPrefix.size() - kPluginSuffix.size()));
      }
    }
  }
  return {names.begin(), names.end()};
}

fs::path find_plugin(const std::string& name, Strings folders) {
  assert_not_on_loop();
  if (name.starts_with('/')) return name;
  folders.push_back(bundled_plugin_folder());
  const std::string file = fmt::format("{}{}{}", kPluginPrefix, name, kPluginSuffix);
  for (const fs::path folder : folders) {
    if (std::error_code ignored; fs::exists(folder / file, ignored)) return folder / file;
  }
  throw Error(
      ErrorCode::bad_plugin,
      fmt::format("there is no plugin {} ({} is not in {}; add its folder to plugin_paths); {}",
                  quote(name), file, join(folders, " or "), suggest(name, plugin_names(folders))));
}

}  // namespace sandhost::detail
