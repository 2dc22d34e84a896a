// The file behind the audit log.
#pragma once

#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "runtime/log.hpp"

namespace sandhost::detail {

// Appends whole lines to a file that several hosts may share, and keeps disk space in reserve for
// the closing lines of work that is under way. Every method may block, the destructor too, and only
// one thread may use the object at a time.
class AuditFile {
 public:
  // Opens `path` for appending, or returns no fd for an empty path. Throws Error.
  static Fd open(const std::string& path);

  explicit AuditFile(Log log) : log_(std::move(log)) {}

  // Switches to `file`, which `open` returned for `path`. Waiting lines go to the old file if it
  // has room, and otherwise to the new one.
  void replace(Fd file, const std::string& path);

  // Writes all of `line` or none of it, and reserves `bytes_to_reserve` more if that succeeds.
  bool append(const std::string& line, size_t bytes_to_reserve = 0);
  // Gives back a reservation and writes `line`. Returns false if the line has to wait for room.
  bool append_reserved(const std::string& line, size_t reserved_bytes);
  // Keeps a line that `append` refused until there is room, unless too many are waiting already.
  void defer(const std::string& line);
  // Says why the last line could not be written.
  std::string describe_failure() const;

 private:
  bool make_room(size_t bytes);
  bool write_line(std::string_view line);
  bool write_backlog();

  Fd file_;
  const Log log_;
  size_t reserved_bytes_ = 0;
  // The rest of a line that was cut short and could not be taken back.
  std::string torn_line_;
  // Whole lines that are waiting for room. No new line is accepted until they are written.
  std::string backlog_;
  int error_number_ = 0;
  bool is_failing_ = false;
};

}  // namespace sandhost::detail
