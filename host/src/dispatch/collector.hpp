#pragma once

#include <set>

#include "dispatch/repeat_filter.hpp"
#include "link/guest_link.hpp"

namespace sandhost::detail {

// Checks what a guest sends for one job, and puts it in the result or hands it to the caller.
class Collector {
 public:
  struct Terms {
    Type job;
    // The cap that the guest was told to keep to, or zero.
    uint64_t output_limit;
    bool streams_output;
    RepeatFilter* repeat_filter;
  };
  Collector(Terms terms, OperationState& progress, Result& result)
      : terms_(terms), progress_(progress), result_(result) {}

  // Returns how many bytes of the guest's credit went into the result. Throws protocol::Malformed.
  size_t take(const protocol::Frame& frame);
  // The caller has read this much. Returns how much of the guest's credit that frees.
  size_t note_consumed(size_t bytes);
  // Drops a file that did not arrive whole.
  void finish();

  // More arrived than a result may hold.
  bool overflowed() const { return overflowed_; }
  // When the guest last sent something that will not go on for ever.
  Clock::time_point last_progress() const { return last_progress_; }

 private:
  size_t take_output(Type stream, std::string_view bytes);
  void add_output(Type stream, std::string_view bytes);
  void take_dropped(const protocol::Dropped& dropped);
  void take_display(std::string_view piece, bool is_last);
  void take_file(protocol::Entry entry);
  void take_entry(protocol::Entry entry);

  Terms terms_;
  OperationState& progress_;
  Result& result_;
  std::array<uint64_t, 2> received_{};
  size_t unread_ = 0;
  std::string display_;
  size_t display_bytes_ = 0;
  uint64_t file_bytes_ = 0;
  uint64_t promised_size_ = 0;
  // A file that is being read says its size first. For any other output this is zero.
  uint64_t size_being_read_ = 0;
  size_t files_ = 0;
  bool overflowed_ = false;
  Clock::time_point last_progress_;
};

}  // namespace sandhost::detail
