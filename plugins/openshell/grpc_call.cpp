#include "openshell/grpc_call.hpp"

#include <nghttp2/nghttp2.h>

#include <array>
#include <cstdlib>
#include <new>
#include <utility>
#include <vector>

#include "text/percent.hpp"

namespace sandhost::bundled::openshell {
namespace {

// Each message is preceded by a compression flag and a 4-byte length.
constexpr size_t kPrefixBytes = 5;
constexpr size_t kMaxMessageBytes = size_t{32} << 20;
constexpr size_t kFrameChunkBytes = 65536;
constexpr int32_t kWindowBytes = 4 << 20;

std::string_view text_of(const uint8_t* bytes, size_t length) {
  return {reinterpret_cast<const char*>(bytes), length};
}

uint8_t* bytes_of(std::string& text) {
  return reinterpret_cast<uint8_t*>(text.data());
}

// Maps the HTTP status of a response from a proxy, which has no gRPC status, to a gRPC code.
GrpcCode code_of_http(const std::string& status) {
  if (status == "401") return GrpcCode::unauthenticated;
  if (status == "403") return GrpcCode::permission_denied;
  return status == "404" ? GrpcCode::unimplemented : GrpcCode::unavailable;
}

}  // namespace

struct GrpcCall::Callbacks {
  static GrpcCall& call(void* user) { return *static_cast<GrpcCall*>(user); }

  static ssize_t provide(nghttp2_session* /*session*/, int32_t /*stream*/, uint8_t* buffer,
                         size_t length, uint32_t* flags, nghttp2_data_source* /*source*/,
                         void* user) {
    std::string& outgoing = call(user).outgoing_;
    const size_t count = outgoing.copy(reinterpret_cast<char*>(buffer), length);
    outgoing.erase(0, count);
    if (outgoing.empty() && call(user).has_ended_sending_) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
    } else if (count == 0) {
      return NGHTTP2_ERR_DEFERRED;
    }
    return static_cast<ssize_t>(count);
  }

  static nghttp2_session* make_session(GrpcCall& owner) {
    nghttp2_session_callbacks* table = nullptr;
    if (nghttp2_session_callbacks_new(&table) != 0) throw std::bad_alloc();
    nghttp2_session_callbacks_set_on_header_callback(
        table, [](nghttp2_session*, const nghttp2_frame*, const uint8_t* name, size_t name_length,
                  const uint8_t* value, size_t value_length, uint8_t, void* user) {
          const std::string key(text_of(name, name_length));
          if (key == ":status" || key == "grpc-status" || key == "grpc-message")
            call(user).headers_[key] = text_of(value, value_length);
          return 0;
        });
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
        table,
        [](nghttp2_session*, uint8_t, int32_t, const uint8_t* bytes, size_t length, void* user) {
          if (call(user).headers_[":status"] == "200")
            call(user).incoming_ += text_of(bytes, length);
          return 0;
        });
    // A server may finish while the client is still sending, which does not close the stream.
    nghttp2_session_callbacks_set_on_frame_recv_callback(
        table, [](nghttp2_session*, const nghttp2_frame* frame, void* user) {
          const bool is_content =
              frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
          if (is_content && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) call(user).close_stream(0);
          return 0;
        });
    nghttp2_session_callbacks_set_on_stream_close_callback(
        table, [](nghttp2_session*, int32_t, uint32_t error, void* user) {
          call(user).close_stream(error);
          return 0;
        });
    nghttp2_session* session = nullptr;
    const int error = nghttp2_session_client_new(&session, table, &owner);
    nghttp2_session_callbacks_del(table);
    if (error != 0) throw std::bad_alloc();
    return session;
  }
};

GrpcCall::GrpcCall(Socket socket, const HttpAddress& address, const std::string& path,
                   const Headers& metadata)
    : socket_(std::move(socket)), session_(Callbacks::make_session(*this), nghttp2_session_del) {
  check_headers(metadata);
  const std::array<nghttp2_settings_entry, 2> settings{
      {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0}, {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes}}};
  nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, kWindowBytes);

  std::vector<std::pair<std::string, std::string>> all{
      {":method", "POST"},
      {":scheme", address.scheme == "https" ? "https" : "http"},
      {":authority", address.authority()},
      {":path", path},
      {"content-type", "application/grpc"},
      {"te", "trailers"},
      {"user-agent", kUserAgent}};
  all.insert(all.end(), metadata.begin(), metadata.end());
  std::vector<nghttp2_nv> fields;
  fields.reserve(all.size());
  for (auto& [name, value] : all)
    fields.push_back(
        {bytes_of(name), bytes_of(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  const nghttp2_data_provider body{.read_callback = Callbacks::provide};
  stream_ =
      nghttp2_submit_request(session_.get(), nullptr, fields.data(), fields.size(), &body, nullptr);
  if (stream_ < 0) fail(nghttp2_strerror(stream_));
}

void GrpcCall::send(std::string_view message) {
  outgoing_ += '\0';
  for (int shift = 24; shift >= 0; shift -= 8)
    outgoing_ += static_cast<char>(message.size() >> shift);
  outgoing_ += message;
  nghttp2_session_resume_data(session_.get(), stream_);
}

void GrpcCall::end_sending() {
  has_ended_sending_ = true;
  nghttp2_session_resume_data(session_.get(), stream_);
}

pollfd GrpcCall::advance() {
  // Reading comes first, because it may open the flow-control window or call for an
  // acknowledgement.
  const short for_reading = fill();
  const auto wanted = static_cast<short>(for_reading | flush());
  return {status_ || !wanted ? -1 : socket_.fd(), wanted, 0};
}

short GrpcCall::flush() {
  while (!status_) {
    const uint8_t* bytes = nullptr;
    for (ssize_t count = 0; frames_.size() < kFrameChunkBytes &&
                            (count = nghttp2_session_mem_send(session_.get(), &bytes)) > 0;)
      frames_ += text_of(bytes, count);
    if (frames_.empty()) break;
    const Socket::IoResult moved = socket_.try_write(frames_);
    // If the connection has ended, the next read reports the reason.
    if (moved.count == 0) return moved.wait_events;
    frames_.erase(0, moved.count);
  }
  if (!nghttp2_session_want_read(session_.get()))
    fail(
        "it does not speak HTTP/2, or has stopped; check that its address has the right one of "
        "http:// and https://");
  return 0;
}

short GrpcCall::fill() {
  std::array<char, kFrameChunkBytes> buffer;
  while (!status_ && next_message_bytes() == 0) {
    const Socket::IoResult moved = socket_.try_read(buffer);
    if (moved.wait_events) return moved.wait_events;
    if (moved.count == 0) fail("the connection closed" + socket_.error_suffix());
    const ssize_t used = nghttp2_session_mem_recv(
        session_.get(), reinterpret_cast<const uint8_t*>(buffer.data()), moved.count);
    if (used < 0) fail(nghttp2_strerror(static_cast<int>(used)));
  }
  return 0;
}

size_t GrpcCall::next_message_bytes() {
  if (incoming_.size() < kPrefixBytes) return 0;
  size_t length = 0;
  for (size_t i = 1; i < kPrefixBytes; ++i)
    length = (length << 8) | static_cast<uint8_t>(incoming_[i]);
  if (incoming_[0] != 0 || length > kMaxMessageBytes) {
    fail("it sent a message that is compressed, or larger than 32 MiB");
    incoming_.clear();
  }
  return incoming_.size() >= kPrefixBytes + length ? kPrefixBytes + length : 0;
}

std::optional<std::string> GrpcCall::take_message() {
  const size_t length = next_message_bytes();
  if (length == 0) return std::nullopt;
  std::string message = incoming_.substr(kPrefixBytes, length - kPrefixBytes);
  incoming_.erase(0, length);
  return message;
}

void GrpcCall::close_stream(uint32_t error) {
  if (status_) return;
  if (const std::string& code = headers_["grpc-status"]; !code.empty()) {
    const auto number = static_cast<uint8_t>(std::strtol(code.c_str(), nullptr, 10));
    const std::string& message = headers_["grpc-message"];
    status_ = {static_cast<GrpcCode>(number), text::percent_decode(message).value_or(message)};
  } else if (error != 0) {
    fail(std::string("the stream was reset: ") + nghttp2_http2_strerror(error));
  } else {
    status_ = {code_of_http(headers_[":status"]),
               "it answered HTTP " + headers_[":status"] + ", and not in gRPC"};
  }
}

void GrpcCall::fail(const std::string& why) {
  if (!status_) status_ = {GrpcCode::unavailable, why};
}

}  // namespace sandhost::bundled::openshell
