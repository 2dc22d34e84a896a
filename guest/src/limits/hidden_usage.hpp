// Estimates the space that the code holds in files whose size the kernel does not report, such as a
// deleted file that is still mapped but not open.
#pragma once

#include <cstdint>
#include <map>

namespace sandhost::guest {

// Two upper bounds are known: how large each file can be, and how much the whole machine's usage
// has grown since the sandbox last had no such file. The estimate is the lower of the two.
//
// In the methods below, `level` is the whole machine's usage in bytes, less what is known to be the
// sandbox's.
class HiddenUsageEstimator {
 public:
  // Maps each file's inode number to how far into the file the code can reach.
  using Extents = std::map<uint64_t, uint64_t>;
  // The extent of a file about which nothing is known.
  static constexpr uint64_t kUnknownExtent = uint64_t{1} << 44;

  // Records the baseline. Call it before any code has run.
  void start_at(int64_t level) { baseline_ = last_level_ = level; }
  // Returns the estimated bytes in `files`. A new file may have been filled and then partly
  // unmapped, so the new files together are assumed to hold all of the growth since the last call,
  // up to `most_new_bytes`.
  uint64_t estimate(const Extents& files, int64_t level, uint64_t most_new_bytes);

 private:
  Extents bounds_;
  int64_t baseline_ = 0;
  int64_t last_level_ = 0;
};

}  // namespace sandhost::guest
