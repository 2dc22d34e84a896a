#include "http/metrics_server.hpp"

#include <sandhost/result.hpp>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>

#include <boost/asio/write.hpp>

#include <fmt/core.h>

#include <deque>
#include <thread>

namespace sandhost::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// A newcomer ends the oldest, so that idle connections cannot keep a probe out.
constexpr size_t kMostConnections = 64;

struct Visit {
  tcp::socket socket;
  boost::beast::flat_buffer buffer{8192};
  http::request<http::empty_body> request{};
  std::string reply{};
};

}  // namespace

class Monitor::Server {
 public:
  Server(const Address& address, Pages pages)
      : acceptor_(io_, tcp::resolver(io_)
                           .resolve(address.host, std::to_string(address.port))
                           .begin()
                           ->endpoint()),
        pages_(std::move(pages)) {
    accept();
    thread_ = std::thread([this] { io_.run(); });
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    io_.stop();
    thread_.join();
  }

  uint16_t port() const { return port_; }

 private:
  void accept() {
    acceptor_.async_accept([this](error_code failure, tcp::socket socket) {
      if (!failure) {
        greet(std::make_shared<Visit>(Visit{std::move(socket)}));
        return accept();
      }
      pause_.expires_after(std::chrono::milliseconds(100));  // Out of fds, most likely.
      pause_.async_wait([this](error_code /*cancelled*/) { accept(); });
    });
  }

  void greet(const std::shared_ptr<Visit>& visit) {
    visits_.push_back(visit);
    if (visits_.size() > kMostConnections) {
      error_code ignored;
      if (const auto oldest = visits_.front().lock()) ignored = oldest->socket.close(ignored);
      visits_.pop_front();
    }
    http::async_read(visit->socket, visit->buffer, visit->request,
                     [this, visit](error_code failure, size_t /*bytes*/) {
                       if (!failure) answer(visit);
                     });
  }

  void answer(const std::shared_ptr<Visit>& visit) {
    const std::string_view target = visit->request.target();
    const Page page = visit->request.method() == http::verb::get
                          ? pages_(target.substr(0, target.find('?')))
                          : Page{405, "only GET is allowed\n"};
    visit->reply = fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
        "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        page.status, std::string_view(http::obsolete_reason(http::int_to_status(page.status))),
        page.text.size(), page.text);
    asio::async_write(visit->socket, asio::buffer(visit->reply), [visit](error_code, size_t) {});
  }

  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  uint16_t port_ = acceptor_.local_endpoint().port();
  asio::steady_timer pause_{io_};
  Pages pages_;
  std::deque<std::weak_ptr<Visit>> visits_;
  std::thread thread_;
};

Monitor::Monitor(const Address& address, Pages pages) : address_(address) {
  try {
    server_ = std::make_unique<Server>(address, std::move(pages));
  } catch (const boost::system::system_error& failure) {
    throw Error("BadConfig", "server.metrics: cannot listen on " + address.text() + ": " +
                                 failure.code().message());
  }
  address_.port = server_->port();
}

Monitor::~Monitor() = default;

}  // namespace sandhost::server
