// Sends what a run produces to the host, within the limits of a result: its two output streams,
// displays and warnings.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/poller.hpp"
#include "jobs/build.hpp"
#include "posix/strings.hpp"
#include "processes/driver_connection.hpp"
#include "processes/piped_process.hpp"
#include "protocol/protocol.hpp"
#include "stream/capped_output.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

class RunOutput {
 public:
  // `limit` applies to each stream, and zero means no limit. `channel` must outlive this object.
  RunOutput(JobChannel& channel, uint64_t limit)
      : channel_(channel), limit_(limit), output_(Type::out, limit), errors_(Type::err, limit) {}

  // Adds what `process` printed while it was idle, and gives it this run's limit for the next time.
  void take_idle_output(PipedProcess& process);
  // Reads once from each of the process's pipes that is ready. Returns the number of bytes read.
  size_t read(PipedProcess& process, const Poller& poller);
  // Does the same for a compiler, all of whose output goes to standard error and to `build`.
  size_t read_compiler(PipedProcess& process, Build& build);
  // Reads what is left in the process's pipes, and sends the tail of each stream.
  void finish(PipedProcess& process);

  // Acts on a driver's `display`, `withdraw`, `warning` or `error` message, and ignores any other
  // kind. An error is recorded in `outcome`.
  void handle_message(const DriverMessage& message, protocol::Outcome& outcome);

 private:
  void send_display(const Strings& fields);

  JobChannel& channel_;
  uint64_t limit_;
  CappedOutput output_;
  CappedOutput errors_;
  size_t displays_ = 0;
  size_t display_bytes_ = 0;
  bool has_withdrawn_ = false;
};

}  // namespace sandhost::guest
