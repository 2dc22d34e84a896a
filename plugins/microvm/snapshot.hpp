#pragma once

#include <memory>

#include "common/os.hpp"

namespace sandhost::bundled::microvm {

// A paused VM. Its RAM is sealed, so that no QEMU can change what later clones start from.
class Snapshot {
 public:
  // From a stopped VM's RAM file.
  static std::shared_ptr<Snapshot> take(std::string_view devices, const Fd& ram,
                                        uint64_t ram_bytes);
  // Null if the file is missing, damaged or of another format.
  static std::shared_ptr<Snapshot> load(const std::string& path, uint64_t ram_bytes);
  // It appears whole or not at all. Throws std::system_error.
  void store(const std::string& path) const;

  std::string_view devices() const;
  // Clones fill the holes in it as they touch them, so it is replaced when it has grown. Call this
  // from one thread at a time.
  std::shared_ptr<const Fd> ram();

  Snapshot(std::string devices, uint64_t ram_bytes);

 private:
  struct Extent {
    uint64_t offset;
    uint64_t length;
  };
  void seal(Fd ram);
  void copy_and_seal(const Fd& source);

  std::string devices_;
  uint64_t ram_bytes_;
  // The parts that are not zero.
  std::vector<Extent> extents_;
  std::shared_ptr<const Fd> ram_;
};

// An empty file of this size, in memory.
Fd make_ram(uint64_t size);

// Keeps the most recently used few, and whatever in the folder is not a snapshot.
void remove_old_snapshots(const std::string& folder);

}  // namespace sandhost::bundled::microvm
