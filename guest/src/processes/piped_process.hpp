// A process whose standard streams are pipes to the guest: a script, a command or an interpreter.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "processes/driver_connection.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"
#include "stream/idle_output.hpp"

namespace sandhost::guest {

class PipedProcess {
 public:
  // Starts a process, under the driver `driver_kind` unless that is Driver::none. `launch.fds` is
  // ignored, and `sent_source` is as for driver_source(). A `source` that is open takes the place
  // of that function's socket. Throws std::system_error.
  PipedProcess(ProcessManager& manager, LaunchSpec launch, protocol::Driver driver_kind,
               std::string_view sent_source = {}, Fd source = {});
  // Takes over the forked interpreter that --adopt names, whose pipes and socket are on fds 3 to 6.
  PipedProcess(ProcessManager& manager, pid_t adopted);

  // While no run is using the process, these two collect its output in `idle_output` and
  // `idle_errors`, so that its background work does not block on a full pipe.
  void watch_while_idle(Poller& poller) const;
  void step_while_idle(const Poller& poller);
  // Drops what the process has printed so far, so that its start-up is not part of any run.
  void discard_output();

  ProcessHandle handle;
  // These are the guest's non-blocking ends of the process's standard streams.
  Fd input;
  Fd output;
  Fd errors;
  DriverConnection driver;
  IdleOutput idle_output;
  IdleOutput idle_errors;
  // Whether a cell has run in the process, so that its death loses a session's state.
  bool has_state = false;
  // Whether that state may have changed since it was last saved, and what that save left out.
  bool has_unsaved_state = false;
  Strings left_out;
  const protocol::Driver kind;
};

}  // namespace sandhost::guest
