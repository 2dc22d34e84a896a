#include "openshell/guest_stream.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "common/json.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::openshell {
namespace {

// Input is sent in chunks that are far below the gateway's limit of 1 MiB for a message.
constexpr size_t kStreamChunkBytes = 65536;
constexpr size_t kShownBytes = 2000;

}  // namespace

void GuestStream::upload(const GatewayClient& gateway, const ChooseGuest& choose,
                         const Deadline& deadline) {
  // A login shell may have printed something first.
  exchange(gateway, "", kPlatformMarker, deadline);
  const Strings words = split(exchange(gateway, "", "\n", deadline), ' ');
  const std::string_view guest =
      choose({.architecture = words.empty() ? "" : words[0], .has_python = words.size() > 1});
  send(std::to_string(guest.size()) + "\n");
  exchange(gateway, guest, kUploadedMarker, deadline);
  has_standard_output_ = false;
}

std::string GuestStream::exchange(const GatewayClient& gateway, std::string_view input,
                                  std::string_view marker, const Deadline& deadline) {
  size_t mark = 0;
  while ((mark = for_host_.find(marker)) == std::string::npos) {
    for (; !input.empty() && call_->unsent() < kStreamChunkBytes;
         input.remove_prefix(std::min(input.size(), kStreamChunkBytes)))
      send(input.substr(0, kStreamChunkBytes));
    if (for_host_.size() > kShownBytes) for_host_.erase(0, for_host_.size() - kShownBytes);
    pollfd wanted = call_->advance();
    if (take_event()) continue;
    const auto& status = call_->status();
    // The sandbox was deleted, or was not ready after all, so another sandbox may succeed.
    const bool is_transient = status && (status->code == GrpcCode::failed_precondition ||
                                         status->code == GrpcCode::not_found);
    if (status && status->code != GrpcCode::ok && !has_exited_)
      gateway.fail_to("start the guest",
                      is_transient ? GrpcStatus{.message = status->message} : *status);
    if (status || has_exited_) {
      throw Error(
          SANDHOST_MISCONFIGURED,
          "the guest could not be put in the sandbox: " + trimmed(for_host_) +
              "; the image needs bash and coreutils, and the policy `include_workdir: true`");
    }
    if (input.empty() || call_->unsent() >= kStreamChunkBytes) deadline.poll({&wanted, 1});
  }
  std::string before = for_host_.substr(0, mark);
  for_host_.erase(0, mark + marker.size());
  return before;
}

GuestStream::~GuestStream() {
  end();
  if (thread_.joinable()) thread_.join();
}

Fd GuestStream::start() {
  SocketPair stream = make_bulk_socket_pair();
  host_ = std::move(stream.far);
  // The thread inherits the blocked signals of the host's thread.
  thread_ = std::thread([this] {
    try {
      while (step()) {
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The host learns of the failure when its stream ends.
    }
    call_.reset();
    ::shutdown(host_.get(), SHUT_RDWR);
  });
  return std::move(stream.near);
}

void GuestStream::end() const {
  ::shutdown(host_.get(), SHUT_RDWR);
}

void GuestStream::send(std::string_view input) {
  call_->send(encode(protocol_, "ExecSandboxInput", {{"stdin", input}}));
}

bool GuestStream::take_event() {
  const auto bytes = call_->take_message();
  if (!bytes) return false;
  const Json event = decode(protocol_, "ExecSandboxEvent", *bytes);
  has_exited_ |= event.contains("exit");
  // Standard error may explain a failure during the upload, or before the guest first writes.
  if (!has_standard_output_ || !host_) for_host_ += text_at(event, "stderr/data");
  has_standard_output_ |= event.contains("stdout");
  for_host_ += text_at(event, "stdout/data");
  return true;
}

bool GuestStream::step() {
  std::array<pollfd, 2> wanted{call_->advance(), {host_.get(), 0, 0}};
  bool has_moved = false;
  while (for_host_.size() < kStreamChunkBytes && take_event()) has_moved = true;
  if (!for_host_.empty()) {
    const ssize_t count = send_some(host_.get(), for_host_);
    if (count < 0 && errno != EAGAIN) return false;
    has_moved |= count > 0;
    for_host_.erase(0, std::max<ssize_t>(count, 0));
    wanted[1].events |= POLLOUT;
  } else if (has_exited_ || call_->status()) {
    return false;  // Some gateways keep the call open after the exit.
  }
  if (call_->unsent() < kStreamChunkBytes) {
    std::array<char, kStreamChunkBytes> buffer;
    const ssize_t count = ::recv(host_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return false;
    if (count > 0) send({buffer.data(), static_cast<size_t>(count)});
    has_moved |= count > 0;
    wanted[1].events |= POLLIN;
  }
  if (!has_moved) ::poll(wanted.data(), wanted.size(), -1);
  return !(wanted[1].revents & POLLHUP);
}

}  // namespace sandhost::bundled::openshell
