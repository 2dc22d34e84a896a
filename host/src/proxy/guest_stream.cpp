#include "proxy/guest_stream.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxBinaries = 64;

}  // namespace

GuestStream::GuestStream(GuestLink& link, Waker& waker)
    : waker_(waker), channel_(link, waker, Type::accept, {}, [this](const protocol::Frame& frame) {
        on_frame(frame);
      }) {}

void GuestStream::on_frame(const protocol::Frame& frame) {
  if (frame.type == Type::peer && !binaries) {
    binaries = protocol::decode<Strings>(frame.payload);
    binaries->resize(std::min(binaries->size(), kMaxBinaries));
    for (std::string& each : *binaries) each.resize(std::min(each.size(), protocol::kMaxPathBytes));
  } else if (frame.type == Type::owner) {
    job = protocol::decode<uint32_t>(frame.payload);
  } else if (frame.type == Type::out && binaries &&
             incoming_.size() + frame.payload.size() <= 2 * protocol::kWindowBytes) {
    incoming_.append(frame.payload);
    has_received_end_ |= frame.payload.empty();
  } else {
    throw protocol::ProtocolError("an unexpected frame");
  }
  waker_.wake();
}

size_t GuestStream::read(std::span<char> buffer) {
  const size_t count = incoming_.bytes().copy(buffer.data(), buffer.size());
  incoming_.consume(count);
  const size_t repeated = std::min(count, unread_bytes_);
  unread_bytes_ -= repeated;
  channel_.acknowledge(count - repeated);
  return count;
}

void GuestStream::unread(std::string_view bytes) {
  protocol::Buffer whole;
  whole.append(bytes);
  whole.append(incoming_.bytes());
  incoming_ = std::move(whole);
  unread_bytes_ += bytes.size();
}

// Writes are gathered, so that many small TLS records share one frame.
size_t GuestStream::write(std::string_view bytes) {
  if (is_gone()) throw std::runtime_error("the program closed its connection");
  if (outgoing_.size() + bytes.size() > protocol::kChunkBytes && !flush()) return 0;
  outgoing_.append(bytes);
  return bytes.size();
}

bool GuestStream::flush() {
  outgoing_.consume(channel_.send_input(outgoing_.bytes()));
  if (outgoing_.empty() && std::exchange(wants_end_, false)) channel_.send(Type::input_end);
  return outgoing_.empty();
}

}  // namespace sandhost::detail
