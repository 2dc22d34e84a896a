// Syncs the folder of --dir on another thread, so that the server goes on hearing its client.
#pragma once

#include <fcntl.h>

#include <sandhost/folder.hpp>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "posix/fd.hpp"

namespace sandhost::cli::mcp {

// Runs one sync at a time, in the order in which they were asked for. No method waits, except the
// destructor, which cancels the sync that is under way.
class BackgroundSync {
 public:
  enum class Direction : bool { in, out };
  struct Outcome {
    bool is_done = false;
    std::vector<std::string> warnings;
    std::optional<Error> error;
    bool is_complete = true;
  };
  using Ticket = std::shared_ptr<const Outcome>;

  // `session` must outlive this object. Throws Error if the folder cannot be read.
  BackgroundSync(const Session& session, const std::string& path, bool is_dry_run)
      : session_(session), folder_(path, is_dry_run), is_dry_run_(is_dry_run) {}
  BackgroundSync(const BackgroundSync&) = delete;
  BackgroundSync& operator=(const BackgroundSync&) = delete;
  ~BackgroundSync();

  // Asks for a sync. Only advance() changes the ticket.
  Ticket request(Direction direction);
  // Completes the ticket of a sync that has ended, and starts the next.
  void advance();
  // Returns an fd that is readable when advance() has something to do.
  int event_fd() const { return wakeup_.read.get(); }

 private:
  void start_next();

  const Session& session_;
  Folder folder_;
  const bool is_dry_run_;
  const Pipe wakeup_ = make_pipe(O_NONBLOCK);
  std::deque<std::pair<Direction, std::shared_ptr<Outcome>>> queue_;
  // The thread sets these two before it writes to the pipe.
  SyncReport report_;
  std::optional<Error> error_;
  std::jthread thread_;
};

}  // namespace sandhost::cli::mcp
