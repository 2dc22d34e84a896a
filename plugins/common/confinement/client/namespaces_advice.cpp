#include "common/confinement/client/namespaces_advice.hpp"

#include <sys/stat.h>

#include <cstdint>
#include <string_view>

#include "common/confinement/protocol/helper_config.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"
#include "text/hex.hpp"

namespace sandhost::bundled::confinement {
namespace {

// The Debian package's helper, for which config/apparmor has the profile.
constexpr std::string_view kPackagedHelper = "/usr/lib/sandhost/plugins/sandhost-local-helper";

// A confined process, such as one in a container, is denied by its own profile or by seccomp.
bool is_restricted_by_apparmor() {
  return to_number(read_file("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")) != 0 &&
         contains(read_file("/proc/self/attr/apparmor/current"), "unconfined");
}

// Each installation gets a profile of its own, and never two, because AppArmor attaches neither of
// two profiles that name one path. The hash is FNV-1a.
std::string profile_name(const std::string& helper) {
  if (helper == kPackagedHelper) return kHelperName;
  uint32_t hash = 2166136261U;
  for (const char each : helper) hash = (hash ^ static_cast<unsigned char>(each)) * 16777619U;
  return kHelperName + ("-" + std::to_string(hash));
}

// Escapes every byte that AppArmor, the shell or a terminal might treat as more than text.
std::string escaped_for_apparmor(const std::string& path) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
  std::string escaped;
  for (const char each : path) {
    const std::string byte(1, each);
    escaped += contains(kPlain, byte) ? byte : "\\x" + text::encode_hex(byte);
  }
  return escaped;
}

bool can_only_root_replace(std::string path) {
  for (; !path.empty(); path.erase(path.rfind('/'))) {
    struct stat status{};
    if (::stat(path.c_str(), &status) < 0 || status.st_uid != 0) return false;
    if (status.st_mode & (S_IWGRP | S_IWOTH)) return false;
  }
  return true;
}

}  // namespace

std::string namespaces_advice(const std::string& plugin_folder) {
  // AppArmor knows a program by its real path.
  const std::string helper = real_path(plugin_folder + "/" + kHelperName);
  if (helper.empty() || !is_restricted_by_apparmor()) {
    return "To allow them: in a container, relax its seccomp and AppArmor profiles and its /proc "
           "masks; elsewhere see the sysctl user.max_user_namespaces";
  }
  const std::string name = profile_name(helper);
  const std::string file = "/etc/apparmor.d/" + name;
  const std::string risk =
      can_only_root_replace(helper)
          ? ""
          : "Users other than root can replace sandhost's helper here, and a profile for it would "
            "serve any program that they put in its place; the Debian package avoids that. ";
  return "AppArmor allows them only to programs that have a profile. " + risk +
         "To install one for the helper, run: printf '%s\\n' 'abi <abi/4.0>,' 'profile " + name +
         " \"" + escaped_for_apparmor(helper) + "\" flags=(unconfined) { userns, }' | sudo tee " +
         file + " && sudo apparmor_parser --replace " + file;
}

}  // namespace sandhost::bundled::confinement
