#pragma once

#include <cstdint>

#include "common/os.hpp"

namespace sandhost::bundled::local {

// The kernel's Landlock ABI, or zero.
uint32_t landlock_abi();

// Denies all that an ABI can deny of files, but for what is allowed.
class Ruleset {
 public:
  enum class Access : uint8_t { list, read, device, all };

  // `isolated` also denies TCP, and signals and abstract sockets that reach outside.
  Ruleset(uint32_t abi, bool isolated);

  // A path that does not exist is skipped.
  void allow(const std::string& path, Access access);
  void allow(const Fd& place, Access access);
  void enforce() const;
  int fd() const { return fd_.get(); }

 private:
  uint64_t handled_;
  Fd fd_;
};

}  // namespace sandhost::bundled::local
