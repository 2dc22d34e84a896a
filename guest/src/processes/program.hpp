// A process with its pipes and, if it is an interpreter under one of our drivers, its socket.
//
// Both ways, a driver message is "KIND LENGTH\n" and then LENGTH bytes of NUL-separated fields.
// The guest sends `preload` or `find` (modules), `reseed`, and `script` or `cell` with: the
// script's name or the path of the cell's standard input, a count, that many NAME=VALUE, and the
// code; and for Python, before those, the output limit. A driver sends `ready`, `failed` (why),
// `declined`, `started`, `display` (MIME type, data...), `warning`, `error` (name, message,
// traceback) and `done` (exit code). Python sends `buffering` to ask for a SIGURG shortly, on which
// it flushes its output.
#pragma once

#include "processes/children.hpp"
#include "protocol/protocol.hpp"
#include "stream/capped_output.hpp"

namespace sandhost::guest {

struct DriverMessage {
  std::string kind;
  Strings fields;
};

// How to start `interpreter` so that it runs the driver that it reads from fd 4.
Strings driver_command(protocol::Driver driver, const std::string& interpreter);
// A socket that holds the driver's source and then ends.
Fd driver_source(protocol::Driver driver);

class Program {
 public:
  // Adds the fds to `launch`.
  Program(Children& children, Launch launch, protocol::Driver driver);
  // The forked interpreter on fds 3 to 6.
  Program(Children& children, pid_t adopted);

  void tell(std::string_view kind, const Strings& fields);
  void watch_control(Poller& poller) const;
  // Moves bytes on the driver's socket, and returns whether any arrived.
  bool exchange();
  std::optional<DriverMessage> next_message();

  // Between a session's runs, keeps what background work prints for the next run.
  void watch_while_idle(Poller& poller) const;
  void step_while_idle(const Poller& poller);
  // What it printed while it got ready is no part of any run.
  void forget_output();

  Child child;
  Fd input;
  Fd output;
  Fd errors;
  Fd control;
  IdleOutput idle_output;
  IdleOutput idle_errors;
  // Whether a cell has run in it.
  bool has_state = false;

 private:
  void flush();

  protocol::Buffer to_driver_;
  protocol::Buffer from_driver_;
};

}  // namespace sandhost::guest
