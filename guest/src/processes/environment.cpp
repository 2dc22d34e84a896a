#include "processes/environment.hpp"

#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace sandhost::guest {

std::string temporary_folder() {
  const char* configured = std::getenv("TMPDIR");
  return configured ? configured : "/tmp";
}

Strings base_environment() {
  Strings own;
  for (char** entry = environ; *entry; ++entry) own.emplace_back(*entry);
  return merge_environment(
      {"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + temporary_folder(), "LANG=C.UTF-8"}, own);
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
