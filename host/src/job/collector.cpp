#include "job/collector.hpp"

#include <sandhost/text.hpp>

#include <fmt/core.h>

#include <algorithm>

#include "base/error_text.hpp"
#include "tree/paths.hpp"

namespace sandhost::detail {
namespace {

using protocol::decode;

// A result holds at most this much of a file or an archive. A stream has no limit.
constexpr size_t kMaxHeldBytes = size_t{1} << 30;
// The C library maps a block of this size by itself, and gives it back to the system when freed.
constexpr size_t kMappedBlockBytes = size_t{32} << 20;
// A guest may pass its output limit by this much, to finish a UTF-8 character.
constexpr size_t kOutputSlack = 4;
// A guest that only says that it is busy can put its deadline off for this long.
constexpr std::chrono::hours kLongestBusy{1};

void require_of_guest(bool holds, const char* otherwise) {
  if (!holds) throw protocol::ProtocolError(otherwise);
}

// Appends to content whose final size is known. The capacity doubles up to that size. Reserving it
// at once would let paused files hold their whole sizes in the heap, whatever the buffer budget.
void append_toward(size_t final_size, std::string& content, std::string_view bytes) {
  const size_t needed = content.size() + bytes.size();
  if (needed > content.capacity()) {
    size_t capacity = final_size;
    while (final_size < kMappedBlockBytes && capacity / 2 >= needed) capacity /= 2;
    content.reserve(std::max(capacity, needed));
  }
  content += bytes;
}

}  // namespace

size_t Collector::take(const protocol::Frame& frame) {
  const bool is_run = options_.job == Type::run;
  const bool is_command = options_.job == Type::command;
  switch (frame.type) {
    case Type::out:
    case Type::err: return take_output(frame.type, frame.payload);
    case Type::dropped: take_dropped(decode<protocol::Dropped>(frame.payload)); break;
    case Type::warning: keep_warning(result_.warnings, frame.payload); break;
    case Type::display_part:
    case Type::display:
      require_of_guest(is_run, "an unexpected display");
      take_display(frame.payload, frame.type == Type::display);
      break;
    case Type::file:
      require_of_guest(is_run, "an unexpected file");
      take_file(decode<protocol::FileEntry>(frame.payload));
      break;
    case Type::file_data:
      require_of_guest(
          files_ > 0 && !result_.files.empty() && !frame.payload.empty() &&
              result_.files.back().content.size() + frame.payload.size() <= announced_size_,
          "a file is longer than it said");
      append_toward(announced_size_, result_.files.back().content, frame.payload);
      last_activity_ = Clock::now();
      break;
    case Type::deleted:
      require_of_guest((is_run || is_command) &&
                           result_.deleted.size() < protocol::kMaxReturnedFiles &&
                           tree::is_plain_path(frame.payload),
                       "a bad deleted file");
      result_.deleted.emplace_back(frame.payload);
      last_activity_ = Clock::now();
      break;
    case Type::busy: last_activity_ = std::min(Clock::now(), began_ + kLongestBusy); break;
    case Type::entry: take_entry(decode<protocol::FileEntry>(frame.payload)); break;
    default: require_of_guest(false, "an unexpected frame");
  }
  return protocol::uses_credit(frame.type) ? frame.payload.size() : 0;
}

size_t Collector::take_output(Type stream, std::string_view bytes) {
  uint64_t& received = received_.at(stream == Type::out ? 0 : 1);
  received += bytes.size();
  require_of_guest(received <= options_.max_output, "more output than the job may have");
  if (options_.output_limit) {
    require_of_guest(received <= options_.output_limit + kOutputSlack,
                     "more output than the limit");
  } else if (options_.streams_output) {
    unread_ += bytes.size();
    require_of_guest(unread_ <= protocol::kMaxUnacknowledgedBytes, "more output than the window");
  } else {
    overflowed_ = received_[0] + received_[1] > kMaxHeldBytes;
    if (overflowed_) return 0;
  }
  // Only output that is streamed without a limit can go on for ever.
  const bool is_held = options_.output_limit || !options_.streams_output;
  if (is_held && !bytes.empty()) last_activity_ = Clock::now();
  add_output(stream, bytes);
  return is_held ? bytes.size() : 0;
}

void Collector::add_output(Type stream, std::string_view bytes) {
  if (options_.streams_output) {
    const auto which = stream == Type::out ? Chunk::Stream::out : Chunk::Stream::err;
    options_.repeat_filter ? options_.repeat_filter->emit(which, bytes)
                           : operation_.emit(which, bytes);
  }
  if (!options_.streams_output || options_.output_limit) {
    // Only read_file sends a file as its output. A run's files come in frames of their own.
    append_toward(options_.job == Type::read_file ? announced_size_ : 0,
                  stream == Type::out ? result_.out : result_.err, bytes);
  }
}

size_t Collector::note_consumed(size_t bytes) {
  bytes = std::min(bytes, unread_);
  unread_ -= bytes;
  if (bytes > 0 && options_.max_output != UINT64_MAX) last_activity_ = Clock::now();
  return bytes;
}

void Collector::take_dropped(const protocol::Dropped& dropped) {
  uint64_t& count = dropped.stream == Type::out ? result_.out_dropped : result_.err_dropped;
  require_of_guest(count == 0 && dropped.bytes > 0 && options_.output_limit > 0,
                   "an unexpected gap in the output");
  count = dropped.bytes;
  add_output(dropped.stream, fmt::format("\n[... {} bytes dropped ...]\n", count));
}

void Collector::take_display(std::string_view piece, bool is_last) {
  // An empty display withdraws the earlier ones, which the code has since changed or cleared.
  if (is_last && piece.empty() && display_.empty()) {
    require_of_guest(!std::exchange(has_withdrawn_, true), "displays were withdrawn twice");
    display_bytes_ = 0;
    return result_.displays.clear();
  }
  display_bytes_ += piece.size();
  require_of_guest(display_bytes_ <= protocol::kMaxDisplayBytes &&
                       result_.displays.size() < protocol::kMaxDisplays,
                   "too many displays");
  display_ += piece;
  last_activity_ = Clock::now();
  if (!is_last) return;
  auto fields = decode<protocol::Strings>(std::exchange(display_, {}));
  Display& display = result_.displays.emplace_back();
  for (size_t i = 0; i + 1 < fields.size(); i += 2) display[fields[i]] = std::move(fields[i + 1]);
}

void Collector::take_file(protocol::FileEntry entry) {
  finish();
  require_of_guest(tree::is_plain_path(entry.path),
                   "a returned file's path leaves the working folder");
  require_of_guest(++files_ <= protocol::kMaxReturnedFiles &&
                       entry.size <= protocol::kMaxReturnedBytes - file_bytes_,
                   "too many returned files");
  file_bytes_ += announced_size_ = entry.size;
  last_activity_ = Clock::now();
  File& file =
      result_.files.emplace_back(File{.path = std::move(entry.path), .mode = entry.mode & 0777});
  file.mime_type = mime_type_of(file.path);
}

void Collector::finish() {
  if (files_ > 0 && !result_.files.empty() &&
      result_.files.back().content.size() < announced_size_) {
    result_.warnings.push_back(quote(result_.files.back().path) +
                               " was not returned: it changed or was cut off on its way");
    result_.files.pop_back();
  }
  announced_size_ = 0;
}

void Collector::take_entry(protocol::FileEntry entry) {
  if (options_.job == Type::read_file) {
    if (entry.size <= kMaxHeldBytes) announced_size_ = entry.size;
    return;
  }
  const bool is_expected =
      options_.job == Type::stat
          ? result_.entries.empty() && entry.path.empty()
          : (options_.job == Type::list_files || options_.job == Type::command) &&
                result_.entries.size() < protocol::kMaxListedFiles &&
                tree::is_plain_path(entry.path);
  require_of_guest(is_expected && entry.kind <= protocol::FileType::other,
                   "a bad entry in a listing");
  last_activity_ = Clock::now();
  result_.entries.push_back({std::move(entry.path), static_cast<Entry::Kind>(entry.kind),
                             entry.size, entry.mode, entry.modified});
}

void keep_warning(std::vector<std::string>& warnings, std::string_view text) {
  if (warnings.size() < protocol::kMaxWarnings + protocol::kMaxSummaries)
    warnings.emplace_back(text.substr(0, 2 * protocol::kMaxPathBytes));
}

}  // namespace sandhost::detail
