#include "common/net/relay.hpp"

#include <sys/socket.h>

#include <boost/asio/compose.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <future>
#include <thread>

namespace sandhost::bundled {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using boost::system::error_code;
using Descriptor = asio::posix::stream_descriptor;

constexpr size_t kPieceBytes = 65536;
// Both engines number their streams so.
enum Stream : char { standard_input = 0, standard_output = 1, exit_status = 3 };

// A Socket as an Asio stream.
class AsyncSocket {
 public:
  using executor_type = Descriptor::executor_type;  // NOLINT(readability-identifier-naming)

  AsyncSocket(asio::io_context& context, Socket socket)
      : socket_(std::move(socket)), readiness_(context, socket_.fd()) {}
  AsyncSocket(const AsyncSocket&) = delete;
  AsyncSocket& operator=(const AsyncSocket&) = delete;
  ~AsyncSocket() { readiness_.release(); }

  executor_type get_executor() { return readiness_.get_executor(); }
  void end_writing() { socket_.end_writing(); }
  void close() { ::shutdown(socket_.fd(), SHUT_RDWR); }

  template <class Buffers, class Handler>
  void async_read_some(const Buffers& buffers, Handler handler) {
    const auto room = beast::buffers_front(buffers);
    attempt(
        [this, room] { return socket_.try_read({static_cast<char*>(room.data()), room.size()}); },
        erase(std::move(handler)));
  }

  // In one piece, so that a frame's header and its payload share a packet.
  template <class Buffers, class Handler>
  void async_write_some(const Buffers& buffers, Handler handler) {
    outgoing_.resize(std::min(asio::buffer_size(buffers), 2 * kPieceBytes));
    asio::buffer_copy(asio::buffer(outgoing_), buffers);
    attempt([this] { return socket_.try_write(outgoing_); }, erase(std::move(handler)));
  }

  friend void beast_close_socket(AsyncSocket& socket) { socket.close(); }
  template <class Handler>
  friend void async_teardown(beast::role_type /*role*/, AsyncSocket& socket, Handler&& handler) {
    socket.close();
    asio::post(socket.get_executor(),
               beast::bind_front_handler(std::forward<Handler>(handler), error_code()));
  }

 private:
  using Done = std::function<void(error_code, size_t)>;

  template <class Handler>
  static Done erase(Handler handler) {
    return [held = std::make_shared<Handler>(std::move(handler))](error_code error, size_t count) {
      (*held)(error, count);
    };
  }

  void attempt(std::function<Socket::Moved()> move, Done done) {
    const Socket::Moved moved = move();
    if (!moved.wanted) {
      const error_code error = moved.count ? error_code() : asio::error::eof;
      return asio::post(get_executor(),
                        [done = std::move(done), error, moved] { done(error, moved.count); });
    }
    readiness_.async_wait(moved.wanted == POLLIN ? Descriptor::wait_read : Descriptor::wait_write,
                          [this, move = std::move(move), done = std::move(done)](error_code error) {
                            error ? done(error, 0) : attempt(move, done);
                          });
  }

  Socket socket_;
  Descriptor readiness_;
  std::string outgoing_;
};

// Moves bytes both ways, on the loop's thread. A subclass speaks to the engine.
class Pump : public std::enable_shared_from_this<Pump> {
 public:
  Pump(asio::io_context& context, Fd host) : host_(context, host.release()) {}
  virtual ~Pump() = default;

  void start() {
    read_host();
    read_engine();
  }

  void close() {
    if (!is_open.exchange(false)) return;
    error_code ignored;
    ::shutdown(host_.native_handle(), SHUT_RDWR);  // A fork of the embedder may hold it too.
    std::ignore = host_.close(ignored);
    close_engine();
    exited.set_value(has_exited_);
  }

  std::atomic<bool> is_open = true;
  std::promise<bool> exited;

 protected:
  // Each calls `deliver` or `close` once.
  virtual void read_engine() = 0;
  // `input[0]` is spare. It calls `read_host` once the rest is sent.
  virtual void write_engine(std::span<char> input) = 0;
  virtual void end_input() = 0;
  virtual void close_engine() = 0;

  template <class Then>
  auto then(Then next) {
    return [self = shared_from_this(), next](error_code error, size_t count) {
      error ? self->close() : next(count);
    };
  }

  auto then_read_host() {
    // After a failure, the engine's last words are still to be read.
    return [self = shared_from_this()](error_code error, size_t /*count*/) {
      if (!error) self->read_host();
    };
  }

  void deliver(char stream, std::string_view bytes) {
    has_exited_ |= stream == exit_status && !bytes.empty();
    has_spoken_ |= stream == standard_output && !bytes.empty();
    if (stream != standard_output && has_spoken_) bytes = {};
    // What the host no longer wants is dropped.
    asio::async_write(host_, asio::buffer(bytes),
                      [self = shared_from_this()](error_code, size_t) { self->read_engine(); });
  }

 private:
  void read_host() {
    host_.async_read_some(asio::buffer(input_) + 1, [this, self = shared_from_this()](
                                                        error_code error, size_t count) {
      if (is_open) error ? end_input() : write_engine(std::span(input_).first(count + 1));
    });
  }

  Descriptor host_;
  std::array<char, kPieceBytes> input_;
  bool has_spoken_ = false;
  bool has_exited_ = false;
};

class AttachPump : public Pump {
 public:
  AttachPump(asio::io_context& context, Fd host, std::pair<Socket, std::string> connection)
      : Pump(context, std::move(host)), socket_(context, std::move(connection.first)) {
    output_.commit(
        asio::buffer_copy(output_.prepare(kPieceBytes), asio::buffer(connection.second)));
  }

 private:
  static constexpr size_t kHeaderBytes = 8;

  void read_engine() override {
    const auto held = [&] { return static_cast<const char*>(output_.data().data()); };
    while (frame_left_ == 0 && output_.size() >= kHeaderBytes) {
      stream_ = held()[0];
      for (size_t i = 4; i < kHeaderBytes; ++i)
        frame_left_ = (frame_left_ << 8) | static_cast<uint8_t>(held()[i]);
      output_.consume(kHeaderBytes);
    }
    if (const std::string_view piece(held(), std::min(frame_left_, output_.size()));
        !piece.empty()) {
      frame_left_ -= piece.size();
      output_.consume(piece.size());
      return deliver(stream_, piece);
    }
    socket_.async_read_some(output_.prepare(kPieceBytes - output_.size()),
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
  beast::flat_buffer output_;
  size_t frame_left_ = 0;
  char stream_ = 0;
};

class ExecPump : public Pump {
 public:
  ExecPump(asio::io_context& context, Fd host, Socket socket)
      : Pump(context, std::move(host)), socket_(context, std::move(socket)) {
    socket_.binary(true);
    // The server takes each frame for a message.
    socket_.auto_fragment(false);
    socket_.write_buffer_bytes(kPieceBytes);
  }

  // Closes `finished` when `answer` is there, or never will be.
  void shake_hands(const Address& address, const HttpRequest& request,
                   const std::shared_ptr<Fd>& finished) {
    socket_.set_option(beast::websocket::stream_base::decorator(
        [headers = request.headers](beast::websocket::request_type& head) {
          for (const auto& [name, value] : headers) head.set(name, value);
          head.set("User-Agent", "sandhost/" SANDHOST_VERSION);
          head.set("Sec-WebSocket-Protocol", "v5.channel.k8s.io, v4.channel.k8s.io");
        }));
    socket_.async_handshake(answer, address.host_and_port(), address.path + request.target,
                            [this, self = shared_from_this(), finished](error_code error) {
                              if (!error) start();
                              failure.set_value(error);
                              ::shutdown(finished->get(), SHUT_RDWR);
                            });
  }

  beast::websocket::response_type answer;
  std::promise<error_code> failure;

 private:
  void read_engine() override {
    message_.clear();
    socket_.async_read(message_, then([this](size_t count) {
                         const std::string_view bytes(
                             static_cast<const char*>(message_.data().data()), count);
                         bytes.empty() ? read_engine() : deliver(bytes[0], bytes.substr(1));
                       }));
  }

  void write_engine(std::span<char> input) override {
    input[0] = standard_input;
    socket_.async_write(asio::buffer(input.data(), input.size()), then_read_host());
  }

  void end_input() override {
    static constexpr std::array<char, 2> kCloseInput{'\xFF', standard_input};
    // Version 4 cannot close one stream alone.
    if (!answer["Sec-WebSocket-Protocol"].starts_with("v5")) return close();
    socket_.async_write(asio::buffer(kCloseInput.data(), kCloseInput.size()), then([](size_t) {}));
  }
  void close_engine() override { socket_.next_layer().close(); }

  beast::websocket::stream<AsyncSocket, false> socket_;
  beast::flat_buffer message_;
};

class PumpHandle : public Relay {
 public:
  PumpHandle(asio::io_context& context, std::shared_ptr<Pump> pump)
      : context_(context), pump_(std::move(pump)), exited_(pump_->exited.get_future()) {}
  PumpHandle(const PumpHandle&) = delete;
  PumpHandle& operator=(const PumpHandle&) = delete;
  ~PumpHandle() override {
    asio::post(context_, [pump = std::move(pump_)] { pump->close(); });
  }

  bool is_open() const override { return pump_->is_open; }
  bool await_exit(Clock::duration at_most) override {
    return exited_.wait_for(at_most) == std::future_status::ready && exited_.get();
  }

 private:
  asio::io_context& context_;
  std::shared_ptr<Pump> pump_;
  std::shared_future<bool> exited_;
};

}  // namespace

struct Relays::Loop {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  // It inherits the blocked signals of the host's thread that opens the backend.
  std::thread thread{[this] { context.run(); }};
};

Relays::Relays() : loop_(std::make_unique<Loop>()) {}

Relays::~Relays() {
  loop_->work.reset();
  loop_->thread.join();
}

Relayed Relays::attach(HttpResponse upgraded) {
  FdPair stream = make_sockets(SOCK_STREAM);
  auto pump = std::make_shared<AttachPump>(loop_->context, std::move(stream.far),
                                           upgraded.take_connection());
  Relayed relayed{std::make_unique<PumpHandle>(loop_->context, pump), std::move(stream.near)};
  asio::post(loop_->context, [pump] { pump->start(); });
  return relayed;
}

Relayed Relays::exec(HttpClient& client, const HttpRequest& request, const Deadline& deadline) {
  check_headers(request.headers);
  FdPair stream = make_sockets(SOCK_STREAM);
  auto pump =
      std::make_shared<ExecPump>(loop_->context, std::move(stream.far), client.connect(deadline));
  Relayed relayed{std::make_unique<PumpHandle>(loop_->context, pump), std::move(stream.near)};
  FdPair finished = make_sockets(SOCK_STREAM);
  std::future<error_code> failure = pump->failure.get_future();
  asio::post(loop_->context, [pump, address = client.address(), request,
                              far = std::make_shared<Fd>(std::move(finished.far))] {
    pump->shake_hands(address, request, far);
  });
  deadline.poll(finished.near.get(), POLLIN);
  const error_code error = failure.get();
  if (error == beast::websocket::error::upgrade_declined) {
    throw Declined(pump->answer.result_int(), pump->answer.body(), pump->answer["Retry-After"]);
  }
  if (error)
    throw Error(SANDHOST_UNAVAILABLE,
                "a WebSocket to " + client.address().url + " failed: " + error.message());
  return relayed;
}

}  // namespace sandhost::bundled
