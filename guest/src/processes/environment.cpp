#include "processes/environment.hpp"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace sandhost::guest {

std::string temporary_folder() {
  const char* configured = std::getenv("TMPDIR");
  return configured ? configured : "/tmp";
}

std::string package_folder() {
  return temporary_folder() + "/.local";
}

Strings base_environment() {
  Strings own;
  for (char** entry = environ; *entry; ++entry) own.emplace_back(*entry);
  // Leak detection needs ptrace. LSAN_OPTIONS holds even if the code sets its own ASAN_OPTIONS.
  Strings defaults = split(
      "PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 ASAN_OPTIONS=detect_leaks=0 "
      "LSAN_OPTIONS=detect_leaks=0 PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 "
      "NPM_CONFIG_UPDATE_NOTIFIER=false",
      ' ');
  defaults.push_back("HOME=" + temporary_folder());
  const std::string packages = package_folder();
  for (const char* name : {"PYTHONUSERBASE=", "NPM_CONFIG_PREFIX="})
    defaults.push_back(name + packages);
  defaults.push_back("NODE_PATH=" + packages + "/lib/node_modules");
  return merge_environment(defaults, own);
}

std::string value_in(const Strings& environment, const std::string& name) {
  for (const std::string& entry : environment) {
    if (entry.starts_with(name)) return entry.substr(name.size());
  }
  return {};
}

Strings merge_environment(Strings base, const Strings& overrides) {
  for (const std::string& entry : overrides) {
    const std::string_view name = std::string_view(entry).substr(0, entry.find('=') + 1);
    std::erase_if(base, [&](const std::string& old) { return old.starts_with(name); });
    base.push_back(entry);
  }
  return base;
}

}  // namespace sandhost::guest
