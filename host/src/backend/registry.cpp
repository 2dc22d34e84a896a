#include "backend/registry.hpp"

#include <sandhost/result.hpp>

#include <dlfcn.h>
#include <fmt/core.h>

#include <boost/dll/shared_library.hpp>

#include <algorithm>
#include <cstring>

#include "config/plugin_search.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const std::string& why) {
  throw Error("BadPlugin", why, Status::unavailable);
}

const sandhost_plugin* enter(const fs::path& file) {
  namespace dll = boost::dll;
  constexpr const char* kEntry = "sandhost_plugin_entry";
  // Never unloaded: a plugin's threads may outlive its backends.
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  try {
    const dll::shared_library library(file, mode);
    if (!library.has(kEntry)) {
      refuse(
          fmt::format("{} is not a sandhost plugin: it does not export {}", file.string(), kEntry));
    }
    return library.get<const sandhost_plugin*()>(kEntry)();
  } catch (const std::system_error& error) {
    std::string_view why = error.what();
    if (const size_t at = why.find("dlerror: "); at != std::string::npos) {
      why = why.substr(at + 9, why.rfind(')') - at - 9);
    }
    refuse(fmt::format("cannot load the plugin {}: {}; check the path, or build it again",
                       file.string(), why));
  }
}

}  // namespace

Plugin load_plugin(const std::string& name, const Strings& folders) {
  Plugin plugin{{}, find_plugin(name, folders)};
  const std::string file = plugin.file;
  const sandhost_plugin* table = enter(plugin.file);
  if (!table) refuse("the plugin " + file + " failed to start: its entry returned null");
  if (table->abi_major != SANDHOST_ABI_MAJOR) {
    refuse(
        fmt::format("the plugin {} is for ABI version {}, and this sandhost has ABI version {}; "
                    "build it again against this one",
                    file, table->abi_major, SANDHOST_ABI_MAJOR));
  }
  std::memcpy(&plugin.table, table, std::min<size_t>(table->size, sizeof plugin.table));
  const sandhost_plugin& own = plugin.table;
  if (!own.open || !own.close || !own.probe || !own.create || !own.destroy) {
    refuse("the plugin " + file +
           " is incomplete: its table needs its size, open, close, probe, create and destroy");
  }
  return plugin;
}

}  // namespace sandhost::detail
