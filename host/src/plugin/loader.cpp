#include "plugin/loader.hpp"

#include <sandhost/plugin.hpp>
#include <sandhost/result.hpp>

#include <dlfcn.h>
#include <fmt/core.h>

#include <boost/dll/shared_library.hpp>

#include <algorithm>
#include <cstring>

#include "base/thread_check.hpp"
#include "config/candidates.hpp"
#include "config/plugin_search.hpp"
#include "document/schema.hpp"

namespace sandhost::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoOptions = R"({"additionalProperties": false})";

[[noreturn]] void refuse_plugin(const std::string& why) {
  throw Error(ErrorCode::bad_plugin, why);
}

const sandhost_plugin* call_entry_point(const fs::path& file) {
  namespace dll = boost::dll;
  constexpr const char* kEntry = "sandhost_plugin_entry";
  // The library is never unloaded, because a plugin's threads may outlive its backends.
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  try {
    const dll::shared_library library(file, mode);
    if (!library.has(kEntry)) {
      refuse_plugin(
          fmt::format("{} is not a sandhost plugin: it does not export {}", file.string(), kEntry));
    }
    return library.get<const sandhost_plugin*()>(kEntry)();
  } catch (const std::system_error& error) {
    // Boost.DLL has no accessor for the loader's own message, which is the useful part.
    std::string_view why = error.what();
    if (const size_t at = why.find(": ", why.find("(dlerror")); at != std::string::npos) {
      why = why.substr(at + 2, why.rfind(')') - at - 2);
    }
    refuse_plugin(fmt::format("cannot load the plugin {}: {}; check the path, or build it again",
                              file.string(), why));
  }
}

void check_image(const BackendConfig& backend, const Node& image, const LoadedPlugin& plugin,
                 Faults& faults) {
  try {
    check_options(Candidate{&backend, &backend, image.text}.configured(), plugin);
  } catch (const Error&) {
    faults.add(image, "the plugin " + quote(backend.plugin) +
                          " does not take this as its option `image`; take it out");
  }
}

}  // namespace

LoadedPlugin load_plugin(const std::string& name, const Strings& folders) {
  assert_not_on_loop();
  LoadedPlugin plugin{{}, find_plugin(name, folders)};
  const std::string file = plugin.file;
  const sandhost_plugin* table = call_entry_point(plugin.file);
  if (!table) refuse_plugin("the plugin " + file + " failed to start: its entry returned null");
  if (table->abi_major != SANDHOST_ABI_MAJOR) {
    refuse_plugin(
        fmt::format("the plugin {} is for ABI version {}, and this sandhost has ABI version {}; "
                    "build it again against this one",
                    file, table->abi_major, SANDHOST_ABI_MAJOR));
  }
  std::memcpy(&plugin.table, table, std::min<size_t>(table->size, sizeof plugin.table));
  const sandhost_plugin& own = plugin.table;
  if (!own.open || !own.close || !own.probe || !own.create || !own.destroy) {
    refuse_plugin(
        "the plugin " + file +
        " is incomplete: its table needs its size, open, close, probe, create and destroy");
  }
  return plugin;
}

LoadedPlugin load_plugin_of(const BackendConfig& backend, const Config& config) {
  try {
    return load_plugin(backend.plugin, config.plugin_paths);
  } catch (const Error& error) {
    const bool is_implied = backend.origin.key != "plugin";
    backend.origin.reject((is_implied ? "this needs a `plugin` key, because " : "") +
                          std::string(error.what()));
  }
}

std::string check_options(const BackendConfig& backend, const LoadedPlugin& loaded) {
  Node options = backend.options;
  const std::string_view schema = plugin::view(loaded.table.options_schema);
  try {
    Faults faults;
    std::string json =
        apply_schema(options, schema.empty() ? kNoOptions : schema, faults, kHostHandledOptions);
    faults.throw_if_any();
    return json;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::bad_config) throw;
    throw Error(ErrorCode::bad_plugin,
                fmt::format("the options_schema of {} is not valid: {}", loaded.file.string(),
                            error.what()),
                Status::rejected);
  }
}

void check_plugins(const Config& config, Faults& faults) {
  for (const auto& entry : config.backends) {
    const BackendConfig& backend = entry.second;
    if (!backend.origin.source || backend.origin.is_discarded) continue;
    faults.attempt([&] {
      const LoadedPlugin plugin = load_plugin_of(backend, config);
      check_options(backend, plugin);
      for (const Node& image : backend.images.children) check_image(backend, image, plugin, faults);
    });
  }
}

}  // namespace sandhost::detail
