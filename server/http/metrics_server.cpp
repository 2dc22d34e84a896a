#include "http/metrics_server.hpp"

#include <fmt/core.h>

#include <sandhost/result.hpp>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>

#include <chrono>
#include <cstdint>
#include <deque>
#include <thread>
#include <utility>

namespace sandhost::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Past this many, a new connection closes the oldest, so that idle ones cannot keep a probe out.
constexpr size_t kMaxConnections = 64;

struct HttpExchange {
  tcp::socket socket;
  boost::beast::flat_buffer buffer{8192};
  http::request<http::empty_body> request{};
  std::string reply{};
};

}  // namespace

class MetricsServer::HttpAcceptor {
 public:
  HttpAcceptor(const SocketAddress& address, PageHandler handler)
      : acceptor_(io_, tcp::resolver(io_)
                           .resolve(address.tcp.host, std::to_string(address.tcp.port))
                           .begin()
                           ->endpoint()),
        handler_(std::move(handler)) {
    accept();
    thread_ = std::thread([this] { io_.run(); });
  }
  HttpAcceptor(const HttpAcceptor&) = delete;
  HttpAcceptor& operator=(const HttpAcceptor&) = delete;
  ~HttpAcceptor() {
    io_.stop();
    thread_.join();
  }

  uint16_t port() const { return port_; }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code failure, tcp::socket socket) {
      if (!failure) {
        read_request(std::make_shared<HttpExchange>(HttpExchange{std::move(socket)}));
        return accept();
      }
      // The process has most likely run out of fds, so accepting again at once would spin.
      retry_timer_.expires_after(std::chrono::milliseconds(100));
      retry_timer_.async_wait([this](error_code /*cancelled*/) { accept(); });
    });
  }

  void read_request(const std::shared_ptr<HttpExchange>& exchange) {
    exchanges_.push_back(exchange);
    if (exchanges_.size() > kMaxConnections) {
      error_code ignored;
      if (const auto oldest = exchanges_.front().lock()) ignored = oldest->socket.close(ignored);
      exchanges_.pop_front();
    }
    http::async_read(exchange->socket, exchange->buffer, exchange->request,
                     [this, exchange](error_code failure, size_t /*bytes*/) {
                       if (!failure) write_reply(exchange);
                     });
  }

  void write_reply(const std::shared_ptr<HttpExchange>& exchange) {
    const std::string_view target = exchange->request.target();
    const Page page = exchange->request.method() == http::verb::get
                          ? handler_(target.substr(0, target.find('?')))
                          : Page{405, "only GET is allowed\n"};
    exchange->reply = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        page.status, std::string_view(http::obsolete_reason(http::int_to_status(page.status))),
        page.text.size(), page.text);
    asio::async_write(exchange->socket, asio::buffer(exchange->reply),
                      [exchange](error_code, size_t) {});
  }

  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  uint16_t port_ = acceptor_.local_endpoint().port();
  asio::steady_timer retry_timer_{io_};
  PageHandler handler_;
  std::deque<std::weak_ptr<HttpExchange>> exchanges_;
  std::thread thread_;
};

MetricsServer::MetricsServer(const SocketAddress& address, PageHandler handler)
    : address_(address) {
  try {
    acceptor_ = std::make_unique<HttpAcceptor>(address, std::move(handler));
  } catch (const boost::system::system_error& failure) {
    throw Error(ErrorCode::bad_config, "server.metrics: cannot listen on " + address.text() + ": " +
                                           failure.code().message());
  }
  address_.tcp.port = acceptor_->port();
}

MetricsServer::~MetricsServer() = default;

}  // namespace sandhost::server
