#include "sandbox.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "posix/portability.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::command {
namespace {

constexpr std::string_view kFindingsMark = "sandhost-survey ";
// A guest that has not been given --survey greets its host with this instead.
constexpr std::string_view kServingMark = "\x01sandhost-guest";
// A login may print this much before the guest speaks.
constexpr size_t kMaxBannerBytes = 65536;
constexpr size_t kMaxQuotedBytes = 2000;
// A command whose start has failed gets this long to end by itself.
constexpr int kExitGraceMs = 1000;

// Code often inherits what the command gets, so it gets no variable that has not been named.
Strings environment_of(const CommandOptions& options) {
  Strings environment;
  for (const std::string& name : options.variables) {
    if (const std::string value = get_env(name.c_str()); !value.empty())
      environment.push_back(std::string(name).append("=").append(value));
  }
  return environment;
}

// Appends what `socket` holds now, and returns false at its end.
bool receive_into(std::string& text, const Fd& socket) {
  std::array<char, 4096> piece{};
  const ssize_t count = ::recv(socket.get(), piece.data(), piece.size(), MSG_DONTWAIT);
  if (count > 0) text.append(piece.data(), static_cast<size_t>(count));
  return count > 0 || (count < 0 && errno == EAGAIN);
}

}  // namespace

CommandSandbox::CommandSandbox(const CommandOptions& options) {
  SocketPair stream = make_bulk_socket_pair();
  SocketPair errors = make_socket_pair(SOCK_STREAM);
  // Nothing reads standard error after the start, so a write there must fail once it is full.
  errors.far = non_blocking(std::move(errors.far));
  try {
    child_.emplace(options.start, std::vector{stream.far.get(), stream.far.get(), errors.far.get()},
                   c_str_array(environment_of(options)).data());
  } catch (const std::system_error& error) {
    if (const int number = error.code().value(); number != ENOENT && number != EACCES) throw;
    throw Error(SANDHOST_MISCONFIGURED,
                std::string(error.what()) +
                    "; the first word of `start` must be a program, and each argument a word of "
                    "its own");
  }
  stream_ = std::move(stream.near);
  errors_ = std::move(errors.near);
}

CommandSandbox::~CommandSandbox() {
  if (stream_) ::shutdown(stream_.get(), SHUT_RDWR);
  pollfd ended{child_->ended().get(), POLLIN, 0};
  if (::poll(&ended, 1, kExitGraceMs) <= 0) child_->kill_group();
}

void CommandSandbox::fail_to_start(sandhost_code code, const std::string& what,
                                   const std::string& output) const {
  std::string said = output.substr(0, kMaxQuotedBytes);
  receive_into(said, errors_);
  said = trimmed(said);
  throw Error(code, "the command in `start` " + what +
                        (said.empty() ? ", and said nothing; it must end by running the guest, "
                                        "with its standard input and output"
                                      : ", and said: " + said));
}

std::string CommandSandbox::read_findings(const Deadline& deadline) {
  for (std::string output;;) {
    const size_t start = output.find(kFindingsMark);
    if (const size_t end = output.find('\n', start); end != std::string::npos)
      return trimmed(output.substr(start, end - start));
    if (contains(output, kServingMark)) {
      throw Error(SANDHOST_MISCONFIGURED,
                  "the guest did not get the argument --survey, which is added to the end of "
                  "`start`; make the script pass on \"$@\", or write that flag after the guest");
    }
    if (output.size() > kMaxBannerBytes)
      fail_to_start(SANDHOST_MISCONFIGURED, "does not start the guest", output);
    try {
      deadline.poll(stream_.get(), POLLIN);
    } catch (const Error& error) {
      fail_to_start(error.code(), "did not start the guest within start_timeout", output);
    }
    if (receive_into(output, stream_)) continue;
    // The command may still be writing the reason.
    pollfd ended{child_->ended().get(), POLLIN, 0};
    const bool has_ended = ::poll(&ended, 1, kExitGraceMs) > 0;
    fail_to_start(SANDHOST_UNAVAILABLE,
                  has_ended ? "exited with status " + std::to_string(child_->exit_code())
                            : "closed its output",
                  output);
  }
}

// The socket is empty, so it has room. If the guest has gone, the host finds that out.
Fd CommandSandbox::release_stream(std::string_view answer) {
  send_some(stream_.get(), answer);
  return std::move(stream_);
}

// The host has closed the stream, so the guest is ending the code's processes and then itself.
void CommandSandbox::destroy(const sandhost_call& call) {
  const Deadline deadline(call);
  if (deadline.poll(child_->ended().get(), POLLIN, deadline.left() / 2)) return;
  child_->kill_group();
  throw Error(SANDHOST_UNAVAILABLE,
              "the command in `start` did not end when its input closed, and has been killed");
}

}  // namespace sandhost::bundled::command
