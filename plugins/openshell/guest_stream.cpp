#include "openshell/guest_stream.hpp"

#include <sys/socket.h>

namespace sandhost::bundled::openshell {
namespace {

// Far under the gateway's 1 MiB for a message.
constexpr size_t kStreamPieceBytes = 65536;
constexpr size_t kShownBytes = 2000;

}  // namespace

GuestStream::GuestStream(const Gateway& gateway, std::unique_ptr<Call> call, std::string_view guest,
                         const Deadline& deadline)
    : protocol_(gateway.protocol()), call_(std::move(call)) {
  size_t mark = 0;
  while ((mark = for_host_.find(kGuestHasCome)) == std::string::npos) {
    for (; !guest.empty() && call_->unsent() < kStreamPieceBytes;
         guest.remove_prefix(std::min(guest.size(), kStreamPieceBytes)))
      send(guest.substr(0, kStreamPieceBytes));
    if (for_host_.size() > kShownBytes) for_host_.erase(0, for_host_.size() - kShownBytes);
    pollfd wanted = call_->advance();
    if (take_event()) continue;
    const auto& status = call_->status();
    // Not ready after all, or deleted: another sandbox may do better.
    const bool is_passing =
        status && (status->code == Code::failed_precondition || status->code == Code::not_found);
    if (status && status->code != Code::ok && !has_exited_)
      gateway.fail_to("start the guest", is_passing ? Status{.message = status->message} : *status);
    if (status || has_exited_) {
      throw Error(
          SANDHOST_MISCONFIGURED,
          "the guest could not be put in the sandbox: " + trimmed(for_host_) +
              "; the image needs bash and coreutils, and the policy `include_workdir: true`");
    }
    if (guest.empty() || call_->unsent() >= kStreamPieceBytes) deadline.poll({&wanted, 1});
  }
  // A login shell may have printed something first.
  for_host_.erase(0, mark + kGuestHasCome.size());
  has_spoken_ = false;
}

GuestStream::~GuestStream() {
  ::shutdown(host_.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

Fd GuestStream::start() {
  FdPair stream = make_sockets(SOCK_STREAM);
  host_ = std::move(stream.far);
  // It inherits the blocked signals of the host's thread.
  thread_ = std::thread([this] {
    try {
      while (step()) {
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the host sees its stream end
    }
    call_.reset();
    ::shutdown(host_.get(), SHUT_RDWR);
  });
  return std::move(stream.near);
}

void GuestStream::send(std::string_view input) {
  call_->send(encode(protocol_, "ExecSandboxInput", {{"stdin", input}}));
}

bool GuestStream::take_event() {
  const auto bytes = call_->take_message();
  if (!bytes) return false;
  const Json event = decode(protocol_, "ExecSandboxEvent", *bytes);
  has_exited_ |= event.contains("exit");
  // Before the host is joined, all of it may explain a failure.
  if (!has_spoken_ || !host_) for_host_ += text_at(event, "stderr/data");
  has_spoken_ |= event.contains("stdout");
  for_host_ += text_at(event, "stdout/data");
  return true;
}

bool GuestStream::step() {
  std::array<pollfd, 2> wanted{call_->advance(), {host_.get(), 0, 0}};
  bool has_moved = false;
  while (for_host_.size() < kStreamPieceBytes && take_event()) has_moved = true;
  if (!for_host_.empty()) {
    const ssize_t count =
        ::send(host_.get(), for_host_.data(), for_host_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) return false;
    has_moved |= count > 0;
    for_host_.erase(0, std::max<ssize_t>(count, 0));
    wanted[1].events |= POLLOUT;
  } else if (has_exited_ || call_->status()) {
    return false;  // Some gateways keep the call open after the exit.
  }
  if (call_->unsent() < kStreamPieceBytes) {
    std::array<char, kStreamPieceBytes> room;
    const ssize_t count = ::recv(host_.get(), room.data(), room.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return false;
    if (count > 0) send({room.data(), static_cast<size_t>(count)});
    has_moved |= count > 0;
    wanted[1].events |= POLLIN;
  }
  if (!has_moved) ::poll(wanted.data(), wanted.size(), -1);
  return !(wanted[1].revents & POLLHUP);
}

}  // namespace sandhost::bundled::openshell
