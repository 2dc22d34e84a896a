// Chooses the parts of /etc that sandboxes may see: what packages put there, and never a secret or
// the administrator's own settings.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// OpenSSL reads this file in every program, and some of those stop if they are denied it.
inline constexpr const char* kOpenSslConfig = "/etc/ssl/openssl.cnf";

// A program is a file that can be executed.
enum class EtcKind : uint8_t { file, program, folder, symlink };

// One file, folder or symlink of a sandbox's /etc. The folders above it need not be listed.
struct EtcItem {
  EtcKind kind;
  std::string path;
  // The content of a file, or the text of a symlink.
  std::string content{};
  // The time of the last change of the machine's file at `path`, if that file has this content.
  uint64_t changed = 0;
};

// Returns the files and folders that are shown although no package vouches for their content.
// Programs cannot work without them, and they hold facts about the machine and no secrets.
Strings essential_etc_paths();

// Examines /etc, which takes tens of milliseconds. Throws std::runtime_error if a package database
// cannot be read.
std::vector<EtcItem> select_etc();

}  // namespace sandhost::bundled::local
