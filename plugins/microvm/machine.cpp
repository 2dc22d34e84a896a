#include "microvm/machine.hpp"

#include <sys/random.h>
#include <sys/socket.h>

#include "microvm/init/control.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr size_t kKeptConsoleBytes = 16384;
constexpr size_t kShownConsoleBytes = 1000;

std::string monitor_command(const std::string& name, const Json& arguments = Json::object()) {
  return Json{{"execute", name}, {"arguments", arguments}}.dump() + "\n";
}

template <class Message>
void send(const Fd& to, const Message& message) {
  ::send(to.get(), &message, sizeof message, MSG_NOSIGNAL);  // A failure shows at the next read.
}

// Moves what can be moved without waiting. Closes `socket` once QEMU has; the monitor says why.
void move_state(Fd& socket, std::string_view& input, std::string& output) {
  ssize_t count = 0;
  if (input.empty()) {
    std::array<char, 16384> piece;
    while ((count = ::recv(socket.get(), piece.data(), piece.size(), MSG_DONTWAIT)) > 0)
      output.append(piece.data(), count);
  } else {
    count = ::send(socket.get(), input.data(), input.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0) input.remove_prefix(count);
    if (input.empty()) ::shutdown(socket.get(), SHUT_WR);
  }
  if (count == 0 || (count < 0 && errno != EAGAIN)) socket.reset();
}

// The line in which the kernel gave up, if it did.
std::string panic_in(const std::string& console) {
  const size_t at = console.find("Kernel panic");
  std::string line =
      at == std::string::npos
          ? ""
          : console.substr(at, std::min<size_t>(console.find_first_of("\r\n", at) - at, 200));
  std::erase_if(line, [](char c) { return c < ' '; });
  return line;
}

}  // namespace

Machine::Machine(local::Site& site, const Strings& command, const std::vector<int>& files,
                 const sandhost_sandbox_spec& outer, const sandhost_services& services)
    : services_(services) {
  std::vector<Fd> far_ends;
  std::vector<int> fds;
  for (Fd* near : {&monitor_, &stream_, &control_}) {
    FdPair pair = make_sockets(SOCK_STREAM);
    *near = std::move(pair.near);
    fds.push_back(far_ends.emplace_back(std::move(pair.far)).get());
  }
  fds.insert(fds.end(), files.begin(), files.end());
  plugin::Started started = site.start_program(command, fds, outer, uninterrupted_call());
  process_ = std::move(started.sandbox);
  console_ = std::move(started.stream);
}

Machine::~Machine() {
  try {
    Machine::destroy(uninterrupted_call());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has been sent SIGKILL
  }
}

void Machine::destroy(const sandhost_call& call) {
  if (const auto process = std::move(process_)) process->destroy(call);
}

void Machine::read_console() {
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

void Machine::fail_because(const std::string& why) {
  // QEMU closes its sockets a moment before it says why.
  pollfd closed{console_.get(), POLLHUP, 0};
  if (console_) ::poll(&closed, 1, 200);
  read_console();
  std::erase(console_text_, '\r');
  std::string said = panic_in(console_text_);
  if (said.empty())
    said = trimmed(console_text_.substr(console_text_.size() -
                                        std::min(console_text_.size(), kShownConsoleBytes)));
  // The same image would fail in the same way again.
  const bool is_images_fault =
      contains(said, "Kernel panic") || contains(said, "sandhost-vm-init: cannot");
  if (is_images_fault)
    said += "; check `kernel_arguments`, or make the image again with `sandhost image build`";
  throw Error(is_images_fault ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
              why + (said.empty() ? "" : ": " + said));
}

std::string Machine::receive(const Fd& from, const Deadline& deadline) {
  for (;;) {
    std::array<pollfd, 2> waits{{{from.get(), POLLIN, 0}, {console_.get(), POLLIN, 0}}};
    deadline.poll(waits);
    if (waits[0].revents) break;
    read_console();
  }
  std::string bytes(4096, '\0');
  const ssize_t count = ::recv(from.get(), bytes.data(), bytes.size(), 0);
  if (count <= 0) fail_because("the VM ended as it started");
  bytes.resize(count);
  return bytes;
}

void Machine::expect(char message, const Deadline& deadline) {
  if (receive(control_, deadline) != std::string(1, message))
    fail_because("the VM spoke out of turn");
}

void Machine::await_boot(const Deadline& deadline) {
  try {
    expect(kReady, deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), std::string("the VM had not booted when ") + error.what());
  }
}

Json Machine::next_answer() {
  const size_t end = monitor_text_.find('\n');
  Json answer = parse_json(std::string_view(monitor_text_).substr(0, end));
  monitor_text_.erase(0, end + 1);
  if (answer.contains("error")) fail_because("QEMU refused: " + text_at(answer, "error/desc"));
  return answer;
}

// Over a socket, because QEMU 7.2 has no `file:`, newer ones take no file for `fd:`, and the
// sandbox rules out `exec:`.
std::string Machine::migrate(const std::string& command, std::string_view input,
                             const Deadline& deadline) {
  Json capabilities;
  for (const char* name : {"x-ignore-shared", "events"})
    capabilities.push_back({{"capability", name}, {"state", true}});
  const std::string commands =
      monitor_command("qmp_capabilities") +
      monitor_command("migrate-set-capabilities", {{"capabilities", capabilities}}) +
      monitor_command("getfd", {{"fdname", "state"}}) +
      (command == "migrate" ? monitor_command("stop") : "") +
      monitor_command(command, {{"uri", "fd:state"}});
  FdPair state = make_sockets(SOCK_STREAM);
  local::send_message(monitor_.get(), commands, {state.far.get()});
  state.far.reset();
  std::string output;
  for (std::string status; status != "completed";) {
    while (!contains(monitor_text_, "\n")) {
      const short wanted = input.empty() ? POLLIN : POLLOUT;
      std::array<pollfd, 3> waits{{{monitor_.get(), POLLIN, 0},
                                   {console_.get(), POLLIN, 0},
                                   {state.near.get(), wanted, 0}}};
      deadline.poll(waits);
      if (waits[0].revents) monitor_text_ += receive(monitor_, deadline);
      if (waits[1].revents) read_console();
      if (waits[2].revents) move_state(state.near, input, output);
    }
    status = text_at(next_answer(), "data/status");
    if (status == "failed") fail_because("QEMU could not move the VM's state");
  }
  // QEMU has written it all by now.
  if (state.near) move_state(state.near, input, output);
  return output;
}

std::string Machine::save(const Deadline& deadline) {
  std::string devices = migrate("migrate", {}, deadline);
  destroy(uninterrupted_call());
  return devices;
}

void Machine::restore(std::string_view devices, const Deadline& deadline) {
  migrate("migrate-incoming", devices, deadline);
  local::send_message(monitor_.get(), monitor_command("cont"), {});
}

Fd Machine::wake(const sandhost_sandbox_spec& spec, const Deadline& deadline) {
  Wake wake{.memory_bytes = spec.memory_bytes,
            .disk_bytes = spec.disk_bytes,
            .processes = spec.processes};
  check(::getrandom(wake.seed.data(), wake.seed.size(), 0), "getrandom");
  send(control_, wake);
  expect(kAwake, deadline);
  send(control_, Time{std::chrono::system_clock::now().time_since_epoch() / 1ns});
  monitor_.reset();
  return std::move(stream_);
}

void Machine::inspect(const sandhost_call& call, sandhost_sandbox_state& state) {
  process_->inspect(call, state);
  char said = 0;
  if (::recv(control_.get(), &said, 1, MSG_DONTWAIT | MSG_PEEK) == 1 && said == kOutOfMemory)
    ++state.out_of_memory_kills;
  read_console();
  if (const std::string panic = panic_in(std::exchange(console_text_, {})); !panic.empty()) {
    services_.log(&services_, SANDHOST_LOG_WARNING, plugin::text("a VM stopped: " + panic));
  }
}

}  // namespace sandhost::bundled::microvm
