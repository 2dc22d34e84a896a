#include "processes/piped_process.hpp"

#include <sys/socket.h>

#include <utility>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "processes/drivers.hpp"

namespace sandhost::guest {
namespace {

Fd adopt_fd(int number) {
  return non_blocking(take_inherited_fd(number, SANDHOST_GUEST_ADOPT));
}

}  // namespace

PipedProcess::PipedProcess(ProcessManager& manager, LaunchSpec launch, protocol::Driver driver_kind,
                           std::string_view sent_source)
    : kind(driver_kind) {
  Pipe in = make_pipe();
  Pipe out = make_pipe();
  Pipe err = make_pipe();
  launch.fds = {in.read.get(), out.write.get(), err.write.get()};
  SocketPair sockets;
  Fd source;
  if (kind != protocol::Driver::none) {
    sockets = make_socket_pair(SOCK_STREAM);
    source = driver_source(sent_source);
    launch.fds.insert(launch.fds.end(), {sockets.far.get(), source.get()});
    driver = DriverConnection(non_blocking(std::move(sockets.near)));
  }
  handle = manager.start(launch);
  input = non_blocking(std::move(in.write));
  output = non_blocking(std::move(out.read));
  errors = non_blocking(std::move(err.read));
}

PipedProcess::PipedProcess(ProcessManager& manager, pid_t adopted)
    : handle(manager.adopt(adopted)),
      input(adopt_fd(3)),
      output(adopt_fd(4)),
      errors(adopt_fd(5)),
      driver(adopt_fd(6)),
      kind(protocol::Driver::python) {}

void PipedProcess::watch_while_idle(Poller& poller) const {
  if (!idle_output.is_full()) poller.want_read(output);
  if (!idle_errors.is_full()) poller.want_read(errors);
}

void PipedProcess::discard_output() {
  read_some(output);
  read_some(errors);
  idle_output.clear();
  idle_errors.clear();
}

void PipedProcess::step_while_idle(const Poller& poller) {
  if (poller.ready(output)) idle_output.add(read_some(output));
  if (poller.ready(errors)) idle_errors.add(read_some(errors));
}

}  // namespace sandhost::guest
