#include "processes/program.hpp"

#include <fcntl.h>

#include <cerrno>

#include "driver_bytecode.hpp"
#include "driver_sources.hpp"

namespace sandhost::guest {
namespace {

using protocol::Driver;

constexpr size_t kMaxMessageHeader = 64;
constexpr size_t kMaxFields = 256;

Fd adopt_fd(int number) {
  check(::fcntl(number, F_SETFD, FD_CLOEXEC), "--adopt");
  return non_blocking(Fd(number));
}

Strings split_fields(std::string_view body) {
  Strings fields;
  for (size_t end = 0; end != std::string::npos && fields.size() < kMaxFields;) {
    end = body.find('\0');
    fields.emplace_back(body.substr(0, end));
    body.remove_prefix(end + 1);
  }
  return fields;
}

}  // namespace

Strings driver_command(Driver driver, const std::string& interpreter) {
  switch (driver) {
    case Driver::bash:
      return {interpreter, "-c",
              R"(IFS= read -r -d '' -u 4 __sandhost; exec 4<&-; eval "$__sandhost")", "bash"};
    case Driver::node:
      return {interpreter, "-e", "new Function('require', fs.readFileSync(4, 'utf8'))(require)"};
    default:
      // The first part loads the others. 1 << 24 asks for `from __future__ import annotations`.
      return {interpreter, "-c",
              R"(with open(4,'rb') as f:p,f=f.read().split(b'\0\0',1)
p=p.split(b'\0')
f=__import__('marshal').loads(f[4:]) if f[:4]==__import__('_frozen_importlib_external').MAGIC_NUMBER else {}
exec(f.get('boot') or compile(p[1],'<sandhost>','exec',1<<24),{'PARTS':p,'BYTECODE':f}))"};
  }
}

Fd driver_source(Driver driver) {
  Ends ends = make_socket_pair();
  const std::string_view source = driver == Driver::bash   ? kBashDriver
                                  : driver == Driver::node ? kNodeDriver
                                                           : kPythonDriver;
  write_all(*ends.write, source, "the driver");
  if (driver == Driver::python) {
    write_all(*ends.write, '\0' + std::string(kPythonBytecode), "the driver");
  }
  return std::move(ends.read);
}

Program::Program(Children& children, Launch launch, Driver driver) {
  Ends in = make_pipe();
  Ends out = make_pipe();
  Ends err = make_pipe();
  launch.fds = {*in.read, *out.write, *err.write};
  Ends socket;
  Fd source;
  if (driver != Driver::none) {
    socket = make_socket_pair();
    source = driver_source(driver);
    launch.fds.insert(launch.fds.end(), {*socket.write, *source});
    control = non_blocking(std::move(socket.read));
  }
  child = children.start(launch);
  input = non_blocking(std::move(in.write));
  output = non_blocking(std::move(out.read));
  errors = non_blocking(std::move(err.read));
}

Program::Program(Children& children, pid_t adopted)
    : child(children.adopt(adopted)),
      input(adopt_fd(3)),
      output(adopt_fd(4)),
      errors(adopt_fd(5)),
      control(adopt_fd(6)) {}

void Program::tell(std::string_view kind, const Strings& fields) {
  size_t length = fields.empty() ? 0 : fields.size() - 1;
  for (const std::string& field : fields) length += field.size();
  to_driver_.append(std::string(kind) + " " + std::to_string(length) + "\n");
  for (const std::string& field : fields) {
    const bool last = &field == &fields.back();
    to_driver_.append({field.c_str(), field.size() + (last ? 0 : 1)});
  }
  flush();
}

void Program::flush() {
  if (to_driver_.empty()) return;
  const ssize_t count = ::write(*control, to_driver_.bytes().data(), to_driver_.size());
  if (count < 0 && errno == EAGAIN) return;
  to_driver_.consume(count < 0 ? to_driver_.size() : static_cast<size_t>(count));
  to_driver_.trim(4096);
}

void Program::watch_control(Poller& poller) const {
  poller.want_read(control);
  if (!to_driver_.empty()) poller.want_write(control);
}

bool Program::exchange() {
  flush();
  const std::string_view bytes = read_some(control);
  from_driver_.append(bytes);
  return !bytes.empty();
}

std::optional<DriverMessage> Program::next_message() {
  const std::string_view bytes = from_driver_.bytes();
  const size_t newline = bytes.substr(0, kMaxMessageHeader).find('\n');
  if (newline == std::string::npos && bytes.size() < kMaxMessageHeader) return std::nullopt;
  const size_t space = bytes.find(' ');
  const uint64_t length = to_number(bytes.substr(space + 1, kMaxMessageHeader));
  if (newline == std::string::npos || space > newline || length > protocol::kMaxDisplayBytes) {
    // The code wrote on the driver's socket. Nothing more on it can be believed.
    from_driver_ = {};
    control.close();
    return std::nullopt;
  }
  if (bytes.size() - newline - 1 < length) return std::nullopt;
  DriverMessage message{std::string(bytes.substr(0, space)),
                        split_fields(bytes.substr(newline + 1, length))};
  from_driver_.consume(newline + 1 + length);
  from_driver_.trim(4096);
  return message;
}

void Program::watch_while_idle(Poller& poller) const {
  if (!idle_output.is_full()) poller.want_read(output);
  if (!idle_errors.is_full()) poller.want_read(errors);
}

void Program::forget_output() {
  read_some(output);
  read_some(errors);
  idle_output.clear();
  idle_errors.clear();
}

void Program::step_while_idle(const Poller& poller) {
  if (poller.ready(output)) idle_output.add(read_some(output));
  if (poller.ready(errors)) idle_errors.add(read_some(errors));
}

}  // namespace sandhost::guest
