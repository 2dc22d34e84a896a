#include "processes/driver_connection.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

#include "base/io.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kMaxMessageHeader = 64;
constexpr size_t kMaxFields = 256;
constexpr size_t kIdleDriverBufferBytes = 4096;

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

void DriverConnection::send(std::string_view kind, const Strings& fields) {
  size_t length = fields.empty() ? 0 : fields.size() - 1;
  for (const std::string& field : fields) length += field.size();
  to_driver_.append(std::string(kind) + " " + std::to_string(length) + "\n");
  for (const std::string& field : fields) {
    const bool last = &field == &fields.back();
    to_driver_.append({field.c_str(), field.size() + (last ? 0 : 1)});
  }
  flush();
}

void DriverConnection::send_bytes(std::string_view kind, std::string_view body) {
  to_driver_.append(std::string(kind) + " " + std::to_string(body.size()) + "\n");
  to_driver_.append(body);
  flush();
}

void DriverConnection::flush() {
  if (to_driver_.empty()) return;
  const ssize_t count = ::write(writing_end().get(), to_driver_.bytes().data(), to_driver_.size());
  if (count < 0 && errno == EAGAIN) return;
  to_driver_.consume(count < 0 ? to_driver_.size() : static_cast<size_t>(count));
  to_driver_.trim(kIdleDriverBufferBytes);
}

void DriverConnection::watch(Poller& poller) const {
  poller.want_read(socket_);
  if (!to_driver_.empty()) poller.want_write(writing_end());
}

bool DriverConnection::exchange() {
  flush();
  const std::string_view bytes = sink_ ? read_some(socket_) : receive_some(socket_, passed_);
  from_driver_.append(bytes);
  if (passed_ && abandoned_saves_ > 0) {
    --abandoned_saves_;
    passed_.reset();
  }
  return !bytes.empty();
}

void DriverConnection::abandon_save() {
  if (!take_passed_socket()) ++abandoned_saves_;
}

std::optional<DriverMessage> DriverConnection::take_refusal() {
  for (;;) {
    while (from_driver_.bytes().starts_with("saving 0\n")) parse_message();
    if (!from_driver_.bytes().starts_with("failed ")) return std::nullopt;
    std::optional<DriverMessage> message = parse_message();
    if (!message || abandoned_saves_ == 0) return message;
    --abandoned_saves_;
  }
}

std::optional<DriverMessage> DriverConnection::next_message() {
  for (;;) {
    std::optional<DriverMessage> message = parse_message();
    if (!message || abandoned_saves_ == 0) return message;
    if (message->kind == "saved" || message->kind == "failed") {
      --abandoned_saves_;
    } else if (message->kind != "state") {
      return message;
    }
  }
}

std::optional<DriverMessage> DriverConnection::parse_message() {
  const std::string_view bytes = from_driver_.bytes();
  const size_t newline = bytes.substr(0, kMaxMessageHeader).find('\n');
  if (newline == std::string::npos && bytes.size() < kMaxMessageHeader) return std::nullopt;
  const size_t space = bytes.find(' ');
  const uint64_t length = to_number(bytes.substr(space + 1, kMaxMessageHeader));
  if (newline == std::string::npos || space > newline || length > protocol::kMaxDisplayBytes) {
    // The code has written on the driver's socket, so nothing more that arrives there can be
    // trusted.
    from_driver_ = {};
    close();
    return std::nullopt;
  }
  if (bytes.size() - newline - 1 < length) return std::nullopt;
  const std::string_view body = bytes.substr(newline + 1, length);
  DriverMessage message{std::string(bytes.substr(0, space)), {}};
  if (message.kind == "state") {
    message.fields.emplace_back(body);
  } else {
    message.fields = split_fields(body);
  }
  from_driver_.consume(newline + 1 + length);
  if (message.kind != "state") from_driver_.trim(kIdleDriverBufferBytes);
  return message;
}

}  // namespace sandhost::guest
