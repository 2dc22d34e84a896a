// Snapshots of paused VMs, in memory and on disk.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::bundled::microvm {

// The RAM and device state of a paused VM. The RAM is a sealed memfd, so that no QEMU can change
// what later clones start from. The methods throw std::system_error.
class VmSnapshot {
 public:
  // Makes a snapshot from a stopped VM's device state and RAM file, both of which it copies.
  static std::shared_ptr<VmSnapshot> take(std::string_view devices, const Fd& ram,
                                          uint64_t ram_bytes);
  // Reads a stored snapshot. Returns null if the file is missing, damaged, or of another format or
  // size of RAM.
  static std::shared_ptr<VmSnapshot> load(const std::string& path, uint64_t ram_bytes);
  // Writes the snapshot to a file, which appears whole or not at all.
  void store(const std::string& path) const;

  // Returns the device state, which is valid for as long as the snapshot lives.
  std::string_view devices() const;
  // Returns the RAM file for a clone to map. Clones fill its holes as they touch them, so it is
  // replaced by a sparse copy when it has grown. Only one thread at a time may call this.
  std::shared_ptr<const Fd> ram();

  // The constructor is public only for make_shared. Use take() or load().
  VmSnapshot(std::string devices, uint64_t ram_bytes);

 private:
  struct Extent {
    uint64_t offset;
    uint64_t length;
  };
  void seal(Fd ram);
  void copy_and_seal(const Fd& source);

  std::string devices_;
  uint64_t ram_bytes_;
  // The extents are the parts of the RAM that are not zero.
  std::vector<Extent> extents_;
  std::shared_ptr<const Fd> ram_;
};

// Returns a sparse memfd of `size` bytes, to be a VM's RAM. Throws std::system_error.
Fd make_ram(uint64_t size);

// Removes all but the most recently used snapshots from `folder`. Other files there are left alone.
void remove_old_snapshots(const std::string& folder);

}  // namespace sandhost::bundled::microvm
