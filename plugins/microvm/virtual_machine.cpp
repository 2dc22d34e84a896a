#include "microvm/virtual_machine.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#include <sandhost/file_room.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <utility>

#include "common/confinement/protocol/messages.hpp"
#include "posix/error.hpp"
#include "posix/portability.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr size_t kKeptConsoleBytes = 16384;
constexpr size_t kShownConsoleBytes = 1000;

std::string monitor_command(const std::string& name, const Json& arguments = Json::object()) {
  return Json{{"execute", name}, {"arguments", arguments}}.dump() + "\n";
}

std::string commands_before_migration() {
  Json capabilities;
  for (const char* name : {"x-ignore-shared", "events"})
    capabilities.push_back({{"capability", name}, {"state", true}});
  return monitor_command("qmp_capabilities") +
         monitor_command("migrate-set-capabilities", {{"capabilities", capabilities}});
}

// A failure to send shows at the next read.
template <class Message>
void send_control(const Fd& to, const Message& message) {
  ::send(to.get(), &message, sizeof message, MSG_NOSIGNAL);
}

// Sends as much of `input` as the socket takes without waiting, or if there is no input, receives
// into `output`. Closes `socket` once QEMU has closed its end. The monitor then reports the
// outcome.
void transfer_state(Fd& socket, std::string_view& input, std::string& output) {
  ssize_t count = 0;
  if (input.empty()) {
    std::array<char, 16384> piece;
    while ((count = ::recv(socket.get(), piece.data(), piece.size(), MSG_DONTWAIT)) > 0)
      output.append(piece.data(), count);
  } else {
    count = send_some(socket.get(), input);
    if (count > 0) input.remove_prefix(count);
    if (input.empty()) ::shutdown(socket.get(), SHUT_WR);
  }
  if (count == 0 || (count < 0 && errno != EAGAIN)) socket.reset();
}

// Returns the console's line that reports a kernel panic, or an empty string. A kernel that has
// panicked has no other way to say so.
std::string find_panic(const std::string& console) {
  const size_t at = console.find("Kernel panic");
  std::string line =
      at == std::string::npos
          ? ""
          : console.substr(at, std::min<size_t>(console.find_first_of("\r\n", at) - at, 200));
  std::erase_if(line, [](char c) { return c < ' ' || c > '~'; });
  return line;
}

}  // namespace

VmLimits limits_in_vm(const sandhost_sandbox_spec& spec) {
  const plugin::FileRoom room = plugin::room_in_memory(spec.memory_bytes, spec.disk_bytes);
  return {.memory_bytes = spec.memory_bytes,
          .processes = spec.processes,
          .tmpfs_bytes = room.bytes,
          .tmpfs_files = room.files};
}

VirtualMachine::VirtualMachine(confinement::SandboxLauncher& launcher, const Strings& command,
                               const std::vector<int>& files,
                               const sandhost_sandbox_spec& qemu_limits,
                               const sandhost_services& services)
    : services_(services) {
  std::vector<Fd> far_ends;
  std::vector<int> fds;
  for (Fd* near : {&monitor_, &stream_, &control_}) {
    SocketPair pair = make_bulk_socket_pair();
    *near = std::move(pair.near);
    fds.push_back(far_ends.emplace_back(std::move(pair.far)).get());
  }
  fds.insert(fds.end(), files.begin(), files.end());
  // QEMU reads commands a byte at a time, so a spare one gets through these while it waits.
  send_message(monitor_.get(), commands_before_migration(), {});

  confinement::SpawnRequest request = launcher.base_request();
  request.program = command.at(0);
  request.arguments = command;
  // Each of QEMU's threads would otherwise grow its heap a page at a time, with a call to mprotect.
  request.environment.emplace_back("MALLOC_TOP_PAD_=16777216");
  const plugin::FileRoom room = plugin::room_in_memory(0, qemu_limits.disk_bytes);
  request.options.tmpfs_bytes = room.bytes;
  request.options.tmpfs_files = room.files;
  request.options.passed_fds = static_cast<uint32_t>(fds.size());
  // The console is a pipe. A serial port makes one write for each byte, and a socket is full after
  // a few hundred writes, however small.
  Pipe console = make_pipe(O_NONBLOCK);
  plugin::Started started =
      launcher.launch(std::move(request), {std::move(console.read), std::move(console.write)},
                      std::move(fds), qemu_limits, uncancellable_call());
  process_ = std::move(started.sandbox);
  console_ = std::move(started.stream);
}

VirtualMachine::~VirtualMachine() {
  try {
    VirtualMachine::destroy(uncancellable_call());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): QEMU has been sent SIGKILL
  }
}

void VirtualMachine::destroy(const sandhost_call& call) {
  if (const auto process = std::move(process_)) process->destroy(call);
}

void VirtualMachine::read_console() {
  std::array<char, 4096> piece;
  ssize_t count = -1;
  for (int reads = 0;
       reads < 64 && (count = ::read(console_.get(), piece.data(), piece.size())) > 0; ++reads) {
    console_text_.append(piece.data(), count);
    console_text_.erase(0,
                        console_text_.size() - std::min(console_text_.size(), kKeptConsoleBytes));
  }
  if (count == 0) console_.reset();
}

void VirtualMachine::fail_with_console(const std::string& reason) {
  // QEMU closes its sockets a moment before it says why.
  pollfd closed{console_.get(), POLLHUP, 0};
  if (console_) ::poll(&closed, 1, 200);
  read_console();
  std::erase(console_text_, '\r');
  const bool has_setup_failed = std::erase(console_text_, kSetupFailed) > 0;
  const std::string panic = find_panic(console_text_);
  const size_t shown = std::min(console_text_.size(), kShownConsoleBytes);
  std::string detail =
      panic.empty() ? trimmed(console_text_.substr(console_text_.size() - shown)) : panic;
  // The same image would fail in the same way again, so the host must not retry.
  const bool is_image_fault = has_setup_failed || !panic.empty();
  if (is_image_fault) {
    detail += "; check `kernel_arguments`, or make the image again with `sandhost image build`";
  }
  throw Error(is_image_fault ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
              reason + (detail.empty() ? "" : ": " + detail));
}

std::string VirtualMachine::receive(const Fd& from, const Deadline& deadline) {
  for (;;) {
    std::array<pollfd, 2> waits{{{from.get(), POLLIN, 0}, {console_.get(), POLLIN, 0}}};
    deadline.poll(waits);
    if (waits[0].revents) break;
    read_console();
  }
  std::string bytes(4096, '\0');
  const ssize_t count = ::recv(from.get(), bytes.data(), bytes.size(), 0);
  if (count <= 0) fail_with_console("the VM ended as it started");
  bytes.resize(count);
  return bytes;
}

void VirtualMachine::expect(char message, const Deadline& deadline) {
  if (receive(control_, deadline) != std::string(1, message))
    fail_with_console("the VM spoke out of turn");
}

bool VirtualMachine::has_ended() const {
  pollfd state{monitor_.get(), 0, 0};
  return ::poll(&state, 1, 0) > 0;
}

void VirtualMachine::await_boot(const Deadline& deadline) {
  try {
    expect(kReady, deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), std::string("the VM had not booted when ") + error.what());
  }
}

Json VirtualMachine::next_monitor_message() {
  const size_t end = monitor_text_.find('\n');
  Json answer = parse_json(std::string_view(monitor_text_).substr(0, end));
  monitor_text_.erase(0, end + 1);
  if (answer.contains("error")) fail_with_console("QEMU refused: " + text_at(answer, "error/desc"));
  return answer;
}

// The state travels over a socket, because QEMU 7.2 has no `file:` transport, newer versions take
// no file for `fd:`, and QEMU's own sandbox rules out `exec:`.
void VirtualMachine::begin_migration(const std::string& command) {
  const std::string commands = monitor_command("getfd", {{"fdname", "state"}}) +
                               (command == "migrate" ? monitor_command("stop") : "") +
                               monitor_command(command, {{"uri", "fd:state"}});
  SocketPair state = make_bulk_socket_pair();
  send_message(monitor_.get(), commands, {state.far.get()});
  state_ = std::move(state.near);
}

std::string VirtualMachine::finish_migration(std::string_view input, const Deadline& deadline) {
  Fd state = std::move(state_);
  std::string output;
  for (std::string status; status != "completed";) {
    while (!contains(monitor_text_, "\n")) {
      const short wanted = input.empty() ? POLLIN : POLLOUT;
      std::array<pollfd, 3> waits{
          {{monitor_.get(), POLLIN, 0}, {console_.get(), POLLIN, 0}, {state.get(), wanted, 0}}};
      deadline.poll(waits);
      if (waits[0].revents) monitor_text_ += receive(monitor_, deadline);
      if (waits[1].revents) read_console();
      if (waits[2].revents) transfer_state(state, input, output);
    }
    status = text_at(next_monitor_message(), "data/status");
    if (status == "failed") fail_with_console("QEMU could not move the VM's state");
  }
  // QEMU reports completion only after it has written all of the state.
  if (state) transfer_state(state, input, output);
  return output;
}

std::string VirtualMachine::save(const Deadline& deadline) {
  begin_migration("migrate");
  std::string devices = finish_migration({}, deadline);
  destroy(uncancellable_call());
  return devices;
}

void VirtualMachine::prepare_to_restore() {
  if (!state_) begin_migration("migrate-incoming");
}

void VirtualMachine::restore(std::string_view devices, const Deadline& deadline) {
  prepare_to_restore();
  finish_migration(devices, deadline);
  send_message(monitor_.get(), monitor_command("cont"), {});
}

Fd VirtualMachine::wake(const sandhost_sandbox_spec& spec, bool has_disk,
                        const Deadline& deadline) {
  ResumeMessage message{.limits = limits_in_vm(spec), .disk_bytes = has_disk ? spec.disk_bytes : 0};
  check(::getrandom(message.seed.data(), message.seed.size(), 0), "getrandom");
  send_control(control_, message);
  expect(kResumed, deadline);
  send_control(control_, ClockMessage{std::chrono::system_clock::now().time_since_epoch() / 1ns});
  monitor_.reset();
  return std::move(stream_);
}

void VirtualMachine::inspect(const sandhost_call& call, sandhost_sandbox_state& state) {
  process_->inspect(call, state);
  char message = 0;
  if (::recv(control_.get(), &message, 1, MSG_DONTWAIT | MSG_PEEK) == 1 && message == kOutOfMemory)
    ++state.out_of_memory_kills;
  read_console();
  if (const std::string panic = find_panic(std::exchange(console_text_, {})); !panic.empty()) {
    services_.log(&services_, SANDHOST_LOG_WARNING, plugin::text("a VM stopped: " + panic));
  }
}

}  // namespace sandhost::bundled::microvm
