#pragma once

#include <sandhost/fd.hpp>

#include "runtime/log.hpp"

namespace sandhost::detail {

// Writes a line of JSON as each run or command starts and ends, and for each of the proxy's
// decisions. Work is recorded before it is done, so that it can be refused when the log cannot be
// written. The log holds no code, output or query.
class Audit {
 public:
  // What `finish` needs to know of a run or a command. It is empty if nothing was recorded.
  struct Entry {
    const char* kind = nullptr;
    std::string client;
    Dictionary labels;
    size_t reserved_bytes = 0;
  };

  // The run or command that a request of the proxy's belongs to.
  struct Origin {
    std::string id;
    std::string client;
    std::string session;
    std::string backend;
  };

  // With no file, it does nothing. Throws Error.
  Audit(const std::string& file, const Log& log) : log_(log) { reopen(file); }
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;
  ~Audit() { write_backlog(); }
  // If it throws, the old file is kept.
  void reopen(const std::string& file);

  // Records that a run or a command is about to start, and gives its result an id if it has none.
  // Other actions are ignored. Throws Error if the log cannot be written.
  Entry begin(const Action& action, const std::string& client, Result& result);
  // Records how it ended. If that line has to wait for room, the result gets a warning.
  void finish(const Entry& entry, Result& result);
  // Returns false if the log cannot be written, and the request must then be refused. The line for
  // a "deny" is kept until there is room.
  bool note_decision(const Origin& origin, const Denial& request, std::string_view decision,
                     const std::string& rule);
  // Why the last line could not be written.
  std::string describe_failure() const;

 private:
  // Writes all of the line or none of it, and leaves room on the disk for `reserved_bytes_` more.
  bool append(const std::string& line);
  bool make_room(size_t bytes);
  bool write_line(std::string_view line);
  bool write_backlog();

  plugin::Fd file_;
  const Log& log_;
  // Disk space that is set aside for the closing lines of the work under way.
  size_t reserved_bytes_ = 0;
  // The rest of a line that was cut short and could not be taken back.
  std::string torn_line_;
  // Whole lines that are waiting for room. Nothing new starts until they are written.
  std::string backlog_;
  int error_number_ = 0;
  bool is_failing_ = false;
};

}  // namespace sandhost::detail
