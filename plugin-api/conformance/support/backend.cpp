#include "support/backend.hpp"

#include <algorithm>
#include <map>

#include "support/leaks.hpp"

namespace sandhost::testing {
namespace {

bool& are_missing_tools_allowed() {
  static bool allowed = false;
  return allowed;
}

// Runs code that asks about the image, unless the same code has run before.
const Result& ask_once(const std::string& code, const std::string& language = {}) {
  static std::map<std::string, Result> answers;
  if (!answers.contains(code)) {
    answers.emplace(code, cold_host().run(Request{.code = code, .language = language}));
  }
  return answers.at(code);
}

}  // namespace

HostOptions& chosen_backend() {
  static HostOptions options;
  return options;
}

Host cold_host() {
  HostOptions options = chosen_backend();
  options.warm = false;
  return Host(options);
}

Operation start_waiting_run(const Host& host) {
  Operation waiting =
      host.start(Request{.code = "print(1); import time; time.sleep(60)"}, {.output = true});
  waiting.read();
  return waiting;
}

const BackendReport& backend_report() {
  static const BackendReport kReport = cold_host().diagnose(chosen_backend().backend);
  EXPECT_TRUE(kReport.usable) << kReport.problem;
  return kReport;
}

bool has(const std::string& ability) {
  return std::ranges::count(backend_report().abilities, ability) > 0;
}

bool enforces(const std::string& limit) {
  return backend_report().limits.contains(limit);
}

Limits where_enforced(Limits limits) {
  if (!enforces("memory")) limits.memory.reset();
  if (!enforces("disk")) limits.disk.reset();
  return limits;
}

void allow_missing_tools() {
  are_missing_tools_allowed() = true;
}

bool is_installed(const std::string& name) {
  return !are_missing_tools_allowed() || is_in_image(name);
}

bool is_in_image(const std::string& name) {
  const std::string code = "import importlib.util, shutil; print(bool(shutil.which(name := '" +
                           name + "') or importlib.util.find_spec(name)))";
  return ask_once(code).out != "False\n";
}

bool has_settings(const std::string& name) {
  static const std::map<std::string, std::string> kSettings = {
      {"Rscript", R"sh("$(R RHOME)/etc/Renviron")sh"},
      {"javac",
       R"sh("$(dirname "$(realpath "$(command -v javac)")")/../conf/security/java.security")sh"},
      {"pip", R"sh("$(python3 -m pip._vendor.certifi)")sh"}};
  const auto file = kSettings.find(name);
  if (file == kSettings.end() || !is_in_image(name)) return true;
  return ask_once("test -e " + file->second, "bash").ok();
}

bool can_see_sandboxes() {
  static const bool kCanSee = !are_missing_tools_allowed() || [] {
    const Host host = cold_host();
    const Operation waiting = start_waiting_run(host);
    return !processes_running(sandbox_lookup().sandbox_process).empty();
  }();
  return kCanSee;
}

}  // namespace sandhost::testing
