#include "processes/piped_process.hpp"

#include <sys/socket.h>

#include <utility>

#include <sandhost/guest.h>

#include "base/io.hpp"
#include "files/run_files.hpp"
#include "processes/drivers.hpp"
#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

Fd adopt_fd(int number) {
  return non_blocking(take_inherited_fd(number, SANDHOST_GUEST_ADOPT));
}

Fd make_unnamed_file() {
  CreatedFile file = create_input_file(temporary_folder());
  const ScratchFile name(file.path);
  return std::move(file.fd);
}

}  // namespace

PipedProcess::PipedProcess(ProcessManager& manager, LaunchSpec launch, protocol::Driver driver_kind,
                           std::string_view sent_source, Fd source)
    : kind(driver_kind) {
  Pipe in = make_pipe();
  Pipe out = make_pipe();
  Pipe err = make_pipe();
  launch.fds = {in.read.get(), out.write.get(), err.write.get()};
  SocketPair sockets;
  Pipe to_r;
  Pipe from_r;
  if (kind == protocol::Driver::r) {
    // R can use an inherited fd only by opening its path, which a socket does not allow.
    to_r = make_pipe();
    from_r = make_pipe();
    source = make_unnamed_file();
    write_all(source.get(), sent_source, "the driver");
    launch.fds.insert(launch.fds.end(), {to_r.read.get(), source.get(), from_r.write.get()});
    driver =
        DriverConnection(non_blocking(std::move(from_r.read)), non_blocking(std::move(to_r.write)));
    // Nor can R replace its standard input, so a session's is a file that each cell fills anew.
    if (launch.arguments.at(1) == kDriverSourcePath) {
      in.read = make_unnamed_file();
      launch.fds[0] = in.read.get();
    }
  } else if (kind != protocol::Driver::none) {
    sockets = make_socket_pair(SOCK_STREAM);
    if (!source) source = driver_source(sent_source);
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
