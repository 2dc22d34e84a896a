// Builds a result from the frames of one job.
#pragma once

#include <array>
#include <string>

#include "job/repeat_filter.hpp"
#include "link/guest_link.hpp"

namespace sandhost::detail {

// Checks what a guest sends for one job, and puts it in the result or streams it to the caller.
// The guest is not trusted, so every size and path is checked.
class Collector {
 public:
  // What the job is allowed to send, and where its output goes.
  struct Options {
    Type job;
    // The limit that the guest was told to keep to, or zero for none.
    uint64_t output_limit;
    bool streams_output;
    // The filter may be null.
    RepeatFilter* repeat_filter;
    uint64_t max_output = UINT64_MAX;
  };

  // `operation` and `result` must outlive the collector.
  Collector(Options options, OperationState& operation, Result& result)
      : options_(options), operation_(operation), result_(result) {}

  // Takes one frame, and returns how many bytes of the guest's credit went into the result. Throws
  // protocol::ProtocolError.
  size_t take(const protocol::Frame& frame);
  // Records that the caller has read `bytes`, and returns how much of the guest's credit that
  // frees.
  size_t note_consumed(size_t bytes);
  // Drops a file that did not arrive whole. Call this when the job is over.
  void finish();

  // Returns whether the caller has yet to read some streamed output.
  bool has_unread() const { return unread_ > 0; }
  // Returns whether more has arrived than a result may hold.
  bool overflowed() const { return overflowed_; }
  // Returns when the guest last sent data of a kind that has a limit. Unlimited output does not
  // count, so that it cannot put a deadline off for ever.
  Clock::time_point last_activity() const { return last_activity_; }

 private:
  size_t take_output(Type stream, std::string_view bytes);
  void add_output(Type stream, std::string_view bytes);
  void take_dropped(const protocol::Dropped& dropped);
  void take_display(std::string_view piece, bool is_last);
  void take_file(protocol::FileEntry entry);
  void take_entry(protocol::FileEntry entry);

  Options options_;
  OperationState& operation_;
  Result& result_;
  std::array<uint64_t, 2> received_{};
  // Streamed bytes that the caller has not read yet.
  size_t unread_ = 0;
  std::string display_;
  size_t display_bytes_ = 0;
  bool has_withdrawn_ = false;
  uint64_t file_bytes_ = 0;
  // The size that the guest has announced for the file that it is sending.
  uint64_t announced_size_ = 0;
  size_t files_ = 0;
  bool overflowed_ = false;
  Clock::time_point began_ = Clock::now();
  Clock::time_point last_activity_;
};

// Adds a guest's warning to `warnings`, within the limits on their number and length.
void keep_warning(std::vector<std::string>& warnings, std::string_view text);

}  // namespace sandhost::detail
