// Lets the host and a guest go on over a new stream when theirs breaks.
//
// Each side counts the bytes that it has received, and reports the count in `receipt` frames. Each
// keeps what it has sent until a receipt covers it. On a new stream the host writes a
// ResumeRequest, and reads kGreeting and a ResumeReply. Both sides then send again from the count
// that the other gave, so no byte is lost or repeated.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/codec.hpp"

namespace sandhost::protocol {

inline constexpr size_t kResumeKeyBytes = 16;
// A side sends a receipt at the latest when it has received this much since its last one.
inline constexpr uint64_t kReceiptBytes = uint64_t{128} << 10;

struct ResumeRequest {
  static constexpr size_t kBytes = 4 + kResumeKeyBytes + 8 + 8;

  // The key from the guest's `hello`, which code in the sandbox does not know.
  std::string key;
  // This number rises with each request, so that one that was delayed cannot displace a later one.
  uint64_t attempt = 0;
  uint64_t received = 0;
  static void fields(auto& self, auto& io) { io(self.key, self.attempt, self.received); }
};

struct ResumeReply {
  static constexpr size_t kBytes = 1 + 8;

  // If this is false, the guest has exited, and another attempt is pointless.
  bool is_alive = false;
  uint64_t received = 0;
  static void fields(auto& self, auto& io) { io(self.is_alive, self.received); }
};

// Counts the bytes that one side has received, and those that it has yet to report.
class ReceivedCount {
 public:
  void add(size_t bytes) { total_ += bytes; }
  uint64_t total() const { return total_; }
  uint64_t unreported() const { return total_ - reported_; }
  // Returns the payload of a `receipt` frame, which the caller must send.
  std::string make_receipt() { return encode(reported_ = total_); }

 private:
  uint64_t total_ = 0;
  uint64_t reported_ = 0;
};

// The bytes that one side has yet to send and, on a resumable stream, those that it has sent and
// may have to send again.
class SendQueue {
 public:
  explicit SendQueue(bool is_resumable) : is_resumable_(is_resumable) {}

  bool is_resumable() const { return is_resumable_; }
  // Forgets what has been sent, now and from now on.
  void stop_keeping() {
    is_resumable_ = false;
    mark_sent(0);
  }

  // Returns the buffer, to append to.
  Buffer& buffer() { return buffer_; }
  // Appends `bytes`, of which the caller has already written the first `sent`. That count must be
  // zero unless unsent() is empty.
  void append(std::string_view bytes, size_t sent) {
    if (is_resumable_) {
      buffer_.append(bytes);
      sent_ += sent;
    } else if (sent < bytes.size()) {
      buffer_.append(bytes.substr(sent));
    }
  }

  std::string_view unsent() const { return buffer_.bytes().substr(sent_); }
  // Returns how many bytes have been sent and are not yet covered by a receipt.
  size_t unconfirmed() const { return sent_; }
  // Records that the first `count` bytes of unsent() have been written.
  void mark_sent(size_t count) {
    sent_ += count;
    if (!is_resumable_) confirm(confirmed_ + sent_);
  }

  // Drops the bytes that the other side has received. Returns false, and does nothing, if the count
  // is below an earlier one or above what was sent.
  bool confirm(uint64_t received) {
    if (received < confirmed_ || received - confirmed_ > sent_) return false;
    const size_t count = received - confirmed_;
    buffer_.consume(count);
    sent_ -= count;
    confirmed_ = received;
    return true;
  }
  // Like confirm(), but also makes all the bytes after `received` unsent again.
  bool rewind_to(uint64_t received) {
    if (!confirm(received)) return false;
    sent_ = 0;
    return true;
  }

  // Returns the position in the stream of the first byte of unsent().
  uint64_t position() const { return confirmed_ + sent_; }
  // Makes unsent() begin at `place`, and drops nothing. Returns false, and does nothing, if the
  // queue does not hold that place.
  bool seek(uint64_t place) {
    if (place < confirmed_ || place - confirmed_ > buffer_.size()) return false;
    sent_ = place - confirmed_;
    return true;
  }

  // Frees the buffer's memory if it has grown past `keep` bytes and now holds little. A resumable
  // stream's buffer is seldom quite empty, because the last receipt is itself unconfirmed.
  void trim(size_t keep) {
    if (buffer_.capacity() <= keep || buffer_.size() > keep / 2) return;
    Buffer smaller;
    smaller.append(buffer_.bytes());
    buffer_ = std::move(smaller);
  }

 private:
  Buffer buffer_;
  bool is_resumable_;
  // The position in the stream of the buffer's first byte.
  uint64_t confirmed_ = 0;
  // How many of the buffer's bytes have been written to the current stream.
  size_t sent_ = 0;
};

}  // namespace sandhost::protocol
