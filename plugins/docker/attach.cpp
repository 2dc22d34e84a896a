#include "docker/attach.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "common/net/async_socket.hpp"
#include "common/net/errors.hpp"
#include "common/net/pump.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::docker {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::beast::flat_buffer;

// Docker accepts an attach request with 101, and Podman may accept it with 200. Throws Error for a
// refusal. Returns the bytes that came after the response's head.
flat_buffer read_attach_response(Socket& socket, const std::string& url, const Deadline& deadline) {
  constexpr size_t kReadBytes = 4096;
  http::response_parser<http::string_body> parser;
  flat_buffer unparsed;
  while (!parser.is_header_done() || (parser.get().result_int() >= 300 && !parser.is_done())) {
    boost::system::error_code error;
    const size_t used = unparsed.size() == 0 ? 0 : parser.put(unparsed.data(), error);
    if (error && error != http::error::need_more)
      throw Error(SANDHOST_UNAVAILABLE, url + " gave a bad answer: " + error.message());
    unparsed.consume(used);
    if (used > 0) continue;
    const auto [count, wait_events] =
        socket.try_read({static_cast<char*>(unparsed.prepare(kReadBytes).data()), kReadBytes});
    unparsed.commit(count);
    if (wait_events) deadline.poll(socket.fd(), wait_events);
    if (count > 0 || wait_events) continue;
    // A refusal's body may end with the connection.
    if (parser.is_header_done()) break;
    throw ConnectionCut(SANDHOST_UNAVAILABLE,
                        url + " closed the connection" + socket.error_suffix());
  }
  if (const unsigned status = parser.get().result_int(); status >= 300)
    EngineReply::parse(status, parser.get().body()).require("attach to a container");
  return unparsed;
}

// A frame's header holds the number of its stream, three zeros, and its length in big-endian order.
class AttachPump : public Pump {
 public:
  AttachPump(RelayLoop& loop, Fd host, Socket socket, flat_buffer received)
      : Pump(loop, std::move(host)),
        socket_(loop.context(), std::move(socket)),
        output_(std::move(received)) {}

 private:
  static constexpr size_t kHeaderBytes = 8;
  static constexpr char kStandardOutput = 1;

  void read_engine() override {
    const auto buffered = [&] { return static_cast<const char*>(output_.data().data()); };
    while (frame_left_ == 0 && output_.size() >= kHeaderBytes) {
      frame_kind_ = buffered()[0] == kStandardOutput ? Output::standard_output : Output::diagnostic;
      for (size_t i = 4; i < kHeaderBytes; ++i)
        frame_left_ = (frame_left_ << 8) | static_cast<uint8_t>(buffered()[i]);
      output_.consume(kHeaderBytes);
    }
    if (const std::string_view piece(buffered(), std::min(frame_left_, output_.size()));
        !piece.empty()) {
      frame_left_ -= piece.size();
      // The consumed bytes stay in place until the next call to prepare().
      output_.consume(piece.size());
      return deliver(frame_kind_, piece);
    }
    socket_.async_read_some(output_.prepare(kChunkBytes - output_.size()),
                            then([this](size_t count) {
                              output_.commit(count);
                              read_engine();
                            }));
  }

  void write_engine(std::span<char> input) override {
    asio::async_write(socket_, asio::buffer(input.data(), input.size()) + 1, then_read_host());
  }
  void end_input() override { socket_.end_writing(); }
  void close_engine() override { socket_.close(); }

  AsyncSocket socket_;
  flat_buffer output_;
  size_t frame_left_ = 0;
  Output frame_kind_ = Output::diagnostic;
};

RelayedStream post_and_relay(const EngineClient& client, const std::string& target,
                             const std::string& body, RelayLoop& loop, const Deadline& deadline) {
  const HttpAddress& address = client.address();
  Socket socket = client.connect(deadline);
  socket.write("POST " + address.path_prefix + client.versioned(target) +
                   " HTTP/1.1\r\nHost: " + address.authority() + "\r\nUser-Agent: " + kUserAgent +
                   "\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json" +
                   "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body,
               deadline);
  flat_buffer received;
  try {
    received = read_attach_response(socket, address.url, deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), address.url + " did not answer: " + error.what());
  }
  SocketPair stream = make_bulk_socket_pair();
  auto pump = std::make_shared<AttachPump>(loop, std::move(stream.far), std::move(socket),
                                           std::move(received));
  RelayedStream relayed{std::make_unique<Relay>(pump), std::move(stream.near)};
  asio::post(loop.context(), [pump] { pump->start(); });
  return relayed;
}

}  // namespace

RelayedStream attach(const EngineClient& client, const std::string& container, RelayLoop& loop,
                     const Deadline& deadline) {
  // Without an empty `detachKeys`, Podman looks for its detach keys even in a binary stream.
  const std::string query = "?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=";
  return post_and_relay(client, "/containers/" + container + "/attach" + query, "", loop, deadline);
}

RelayedStream start_exec(const EngineClient& client, const std::string& id, RelayLoop& loop,
                         const Deadline& deadline) {
  return post_and_relay(client, "/exec/" + id + "/start", R"({"Detach": false, "Tty": false})",
                        loop, deadline);
}

}  // namespace sandhost::bundled::docker
