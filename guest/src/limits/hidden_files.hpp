#pragma once

#include <cstdint>
#include <map>

namespace sandhost::guest {

// Estimates the space that the code holds in files whose size the kernel will not tell, such as a
// deleted file that is mapped and no longer open.
//
// Two upper bounds are known: how large each file can be, and how much the whole machine's use has
// grown since the sandbox last had no such file. The estimate is the lower of the two.
class HiddenFiles {
 public:
  // How far into each file the code can reach, by inode number.
  using Extents = std::map<uint64_t, uint64_t>;
  static constexpr uint64_t kUnknownExtent = uint64_t{1} << 44;

  // `level` is the machine's use, less what is known to be the sandbox's.
  void start_at(int64_t level) { baseline_ = last_level_ = level; }
  // A new file may have been filled and then partly unmapped, so new files are together taken to
  // hold all of the growth since the last call, up to `most_new_bytes`.
  uint64_t estimate(const Extents& files, int64_t level, uint64_t most_new_bytes);

 private:
  Extents bounds_;
  int64_t baseline_ = 0;
  int64_t last_level_ = 0;
};

}  // namespace sandhost::guest
