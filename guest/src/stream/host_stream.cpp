#include "stream/host_stream.hpp"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>
#include <utility>

#include "posix/error.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kIdleBufferBytes = 16384;
// A program that code has put in the attacher's place need never call the guest. The guest
// therefore checks this often while it has no stream, and its exit ends that program too.
constexpr std::chrono::milliseconds kGuardInterval{20};

// The copy is numbered above the fds that a plugin may pass to the guest.
Fd duplicate_stream(int standard_fd) {
  return non_blocking(Fd(check(::fcntl(standard_fd, F_DUPFD_CLOEXEC, 10), "the host's stream")));
}

// An engine may not end a stream while any process holds it. A policy may hide /dev/null, so an
// empty pipe takes the streams' place.
void let_go_of_standard_streams() {
  const Pipe empty = make_pipe();
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    check(::dup2(empty.read.get(), fd), "dup2");
}

// Takes a signal from a signalfd. The engine is the guest's parent, or is outside its pid
// namespace.
bool is_from_engine(const Fd& signals) {
  signalfd_siginfo signal{};
  return ::read(signals.get(), &signal, sizeof signal) > 0 &&
         (signal.ssi_pid == 0 || std::cmp_equal(signal.ssi_pid, ::getppid()));
}

}  // namespace

HostStream::HostStream(std::optional<Resumption> resumption)
    : input_(duplicate_stream(STDIN_FILENO)),
      output_(duplicate_stream(STDOUT_FILENO)),
      resumption_(std::move(resumption)),
      outgoing_(resumption_.has_value()) {
  if (resumption_) let_go_of_standard_streams();
  if (resumption_ && resumption_->listener.is_relayed()) {
    input_.reset();
    output_.reset();
  }
  outgoing().append(protocol::kGreeting);
}

void HostStream::watch(Poller& poller) const {
  poller.want_read(input_);
  if (!outgoing_.unsent().empty()) poller.want_write(output_);
  if (!resumption_) return;
  resumption_->listener.watch(poller);
  poller.want_read(resumption_->attacher);
  poller.want_read(resumption_->terminations);
  poller.wake_at(receipt_due());
  if (is_broken() && resumption_->listener.has_guarded_paths())
    poller.wake_at(Clock::now() + kGuardInterval);
}

bool HostStream::follow_attachments(Resumption& resumption, const Poller& poller) {
  if (poller.ready(resumption.attacher)) {
    for (Fd* fd : {&resumption.attacher, &input_, &output_}) fd->reset();
  }
  if (is_broken()) resumption.listener.check_guarded_paths();
  std::optional<Attachment> next = resumption.listener.accept_next(poller);
  if (!next) return false;
  if (resumption.listener.is_relayed()) {
    // The host may yet drop what a command has brought it, so only a receipt confirms anything.
    is_told_to_end_ |= !outgoing_.seek(next->received_by_host);
  } else if (!outgoing_.rewind_to(next->received_by_host)) {
    return false;
  }
  resumption.attacher = std::move(next->attacher);
  input_ = non_blocking(std::move(next->input));
  output_ = non_blocking(std::move(next->output));
  const std::string reply = std::string(protocol::kGreeting) +
                            protocol::encode(protocol::ResumeReply{true, received_.total()});
  // A new stream has room for the reply unless it has broken already.
  if (::write(output_.get(), reply.data(), reply.size()) != std::ssize(reply)) output_.reset();
  return true;
}

bool HostStream::receive(const Poller& poller) {
  if (resumption_ && poller.ready(resumption_->terminations))
    is_told_to_end_ |= is_from_engine(resumption_->terminations);
  if (resumption_ && follow_attachments(*resumption_, poller)) return true;
  if (!input_ || !poller.ready(input_)) return false;
  const std::span<char> room = incoming_.room_for_frames();
  const ssize_t count = ::read(input_.get(), room.data(), room.size());
  if (count > 0) {
    incoming_.commit(static_cast<size_t>(count));
    received_.add(static_cast<size_t>(count));
  } else if (count == 0 || errno != EAGAIN) {
    input_.reset();
  }
  return count > 0;
}

std::optional<protocol::Frame> HostStream::next_frame() {
  while (const auto frame = incoming_.take_frame()) {
    if (frame->type == protocol::Type::receipt) {
      outgoing_.confirm(protocol::decode<uint64_t>(frame->payload));
    } else if (frame->type == protocol::Type::goodbye) {
      is_told_to_end_ = true;
    } else {
      return frame;
    }
  }
  return std::nullopt;
}

// Receipts also show the host that the stream works, so even a heartbeat gets one.
Clock::time_point HostStream::receipt_due() const {
  if (received_.unreported() == 0) return kNever;
  return received_.unreported() >= protocol::kReceiptBytes ? last_receipt_
                                                           : last_receipt_ + receipt_delay_;
}

void HostStream::flush() {
  if (resumption_ && Clock::now() >= receipt_due()) {
    outgoing().append_frame(0, protocol::Type::receipt, received_.make_receipt());
    last_receipt_ = Clock::now();
  }
  const std::string_view unsent = outgoing_.unsent();
  if (unsent.empty() || !output_) return;
  const ssize_t count = ::write(output_.get(), unsent.data(), unsent.size());
  if (count >= 0) {
    outgoing_.mark_sent(static_cast<size_t>(count));
  } else if (errno != EAGAIN) {
    output_.reset();
  }
}

void HostStream::trim() {
  incoming_.trim(kIdleBufferBytes);
  outgoing_.trim(kIdleBufferBytes);
}

}  // namespace sandhost::guest
