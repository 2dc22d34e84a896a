#include "gke/exec_stream.hpp"

#include <sys/socket.h>

#include <boost/asio/post.hpp>
#include <boost/beast/core/bind_handler.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <array>
#include <future>
#include <memory>
#include <string_view>
#include <utility>

#include "common/net/async_socket.hpp"
#include "common/net/pump.hpp"
#include "gke/api_error.hpp"
#include "posix/fd.hpp"

namespace sandhost::bundled::gke {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using boost::system::error_code;

// Beast finds these two functions by argument-dependent lookup when it closes a WebSocket.
struct WebSocketTransport : AsyncSocket {
  using AsyncSocket::AsyncSocket;

  [[maybe_unused]] friend void beast_close_socket(WebSocketTransport& socket) { socket.close(); }
  template <class Handler>
  friend void async_teardown(beast::role_type /*role*/, WebSocketTransport& socket,
                             Handler&& handler) {
    socket.close();
    asio::post(socket.get_executor(),
               beast::bind_front_handler(std::forward<Handler>(handler), error_code()));
  }
};

class ExecPump : public Pump {
 public:
  ExecPump(RelayLoop& loop, Fd host, Socket socket)
      : Pump(loop, std::move(host)), socket_(loop.context(), std::move(socket)) {
    socket_.binary(true);
    // The server treats each frame as a whole message, so a message must not be split.
    socket_.auto_fragment(false);
    socket_.write_buffer_bytes(kChunkBytes);
  }

  // Starts the handshake, and starts the pump if it succeeds. Sets `handshake_result`, and then
  // shuts `finished` down, because a Deadline can wait for an fd but not for a future.
  void start_handshake(const HttpAddress& address, const HttpRequest& request,
                       const std::shared_ptr<Fd>& finished) {
    socket_.set_option(beast::websocket::stream_base::decorator(
        [headers = request.headers](beast::websocket::request_type& head) {
          for (const auto& [name, value] : headers) head.set(name, value);
          head.set("User-Agent", kUserAgent);
          head.set("Sec-WebSocket-Protocol", "v5.channel.k8s.io, v4.channel.k8s.io");
        }));
    socket_.async_handshake(response, address.authority(), address.path_prefix + request.target,
                            [this, self = shared_from_this(), finished](error_code error) {
                              if (!error) start();
                              handshake_result.set_value(error);
                              ::shutdown(finished->get(), SHUT_RDWR);
                            });
  }

  // Another thread may read the response once the result has been set.
  beast::websocket::response_type response;
  std::promise<error_code> handshake_result;

 private:
  static constexpr char kInputChannel = 0;
  static constexpr char kOutputChannel = 1;
  static constexpr char kStatusChannel = 3;
  static constexpr char kCloseChannel = '\xFF';

  static Output kind_of(char channel) {
    if (channel == kOutputChannel) return Output::standard_output;
    return channel == kStatusChannel ? Output::exit_status : Output::diagnostic;
  }

  void read_engine() override {
    message_.clear();
    socket_.async_read(
        message_, then([this](size_t count) {
          const std::string_view bytes(static_cast<const char*>(message_.data().data()), count);
          bytes.empty() ? read_engine() : deliver(kind_of(bytes[0]), bytes.substr(1));
        }));
  }

  void write_engine(std::span<char> input) override {
    input[0] = kInputChannel;
    socket_.async_write(asio::buffer(input.data(), input.size()), then_read_host());
  }

  void end_input() override {
    static constexpr std::array<char, 2> kCloseInput{kCloseChannel, kInputChannel};
    // Version 4 of the protocol cannot close one channel alone.
    if (!response["Sec-WebSocket-Protocol"].starts_with("v5")) return close();
    socket_.async_write(asio::buffer(kCloseInput.data(), kCloseInput.size()), then([](size_t) {}));
  }
  void close_engine() override { socket_.next_layer().close(); }

  beast::websocket::stream<WebSocketTransport, false> socket_;
  beast::flat_buffer message_;
};

}  // namespace

RelayedStream open_exec_stream(const HttpRoute& route, const HttpRequest& request, RelayLoop& loop,
                               const Deadline& deadline) {
  check_headers(request.headers);
  SocketPair stream = make_bulk_socket_pair();
  auto pump = std::make_shared<ExecPump>(loop, std::move(stream.far), Socket(route, deadline));
  RelayedStream relayed{std::make_unique<Relay>(pump), std::move(stream.near)};
  SocketPair finished = make_socket_pair(SOCK_STREAM);
  std::future<error_code> result = pump->handshake_result.get_future();
  asio::post(loop.context(), [pump, address = route.address, request,
                              far = std::make_shared<Fd>(std::move(finished.far))] {
    pump->start_handshake(address, request, far);
  });
  deadline.poll(finished.near.get(), POLLIN);
  const error_code error = result.get();
  if (error == beast::websocket::error::upgrade_declined)
    throw ApiError(pump->response.result_int(), pump->response.body(),
                   pump->response["Retry-After"]);
  if (error) {
    throw Error(SANDHOST_UNAVAILABLE,
                "a WebSocket to " + route.address.url + " failed: " + error.message());
  }
  return relayed;
}

}  // namespace sandhost::bundled::gke
