// The side of `sandhost plugin test` that loads the plugin and runs the cases.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::testing {

// These two checks are not cases of the suite. They are reported as cases only if they fail.
inline constexpr std::string_view kStartCheck = "Plugin.Starts";
inline constexpr std::string_view kExitCheck = "Plugin.Exits";

// A piece of news from a worker.
struct Progress {
  enum class Kind : uint8_t {
    began,    // The text is the name of a case.
    step,     // The text says where a check has got to, such as "in `create`".
    probed,   // The text is the name of the backend, which has answered.
    claims,   // The text describes the backend for the user.
    failed,   // The text is one finding. The case goes on.
    skipped,  // The text is the reason.
    ended,
  };

  Kind kind = Kind::ended;
  std::string text{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, kind, text)

using ProgressSink = std::function<void(const Progress&)>;

// Returns the names of the suite's cases that contain `filter`. It does not load the plugin.
std::vector<std::string> list_cases(const std::string& filter, bool with_slow);

// Returns whether the case is one that takes minutes or opens hundreds of sandboxes.
bool is_slow_case(const std::string& name);

// Takes the plugin through the life of one sandbox, a step at a time, so that a crash or a hang
// can be traced to a call. Returns false if the plugin cannot run code.
bool check_start(const ProgressSink& report);

// Runs the named cases. A process may call this only once.
void run_cases(const std::vector<std::string>& names, const ProgressSink& report);

// Removes what killed workers have left in the backend's engine. Throws if that fails.
void remove_leftovers(const std::string& backend);

}  // namespace sandhost::testing
