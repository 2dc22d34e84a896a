#include "common/net/http.hpp"

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace sandhost::bundled {
namespace {

namespace http = boost::beast::http;

constexpr size_t kMaxHeldBytes = size_t{64} << 20;
constexpr size_t kReadBytes = 65536;
constexpr size_t kMaxIdleConnections = 8;
// Shorter than servers and load balancers keep one.
constexpr auto kIdleLife = 20s;

std::string head_of(const HttpRequest& request, const Address& address, const std::string& target) {
  check_headers(request.headers);
  std::string head = request.method + " " + target +
                     " HTTP/1.1\r\nHost: " + address.host_and_port() +
                     "\r\nUser-Agent: sandhost/" SANDHOST_VERSION "\r\n";
  Headers headers = request.headers;
  if (!request.body.empty()) headers.emplace("Content-Type", "application/json");
  if (!request.body.empty() || request.method == "POST")
    headers["Content-Length"] = std::to_string(request.body.size());
  for (const auto& [name, value] : headers)
    head.append(name).append(": ").append(value).append("\r\n");
  return head + "\r\n";
}

}  // namespace

void check_headers(const Headers& headers) {
  for (const auto& [name, value] : headers) {
    if (value.find_first_of(std::string_view("\r\n\0", 3)) == std::string::npos) continue;
    throw Error(SANDHOST_MISCONFIGURED, "the value for the header " + name + " holds a line break");
  }
}

struct HttpResponse::State {
  // Returns false if nothing came within `at_most`.
  bool read_more(const Deadline& deadline, Clock::duration at_most = Clock::duration::max()) {
    boost::system::error_code error;
    const size_t used = unparsed.empty() ? 0 : parser.put(boost::asio::buffer(unparsed), error);
    unparsed.erase(0, used);
    if (error && error != http::error::need_more) broken("gave a bad answer: " + error.message());
    if (body().size() > kMaxHeldBytes) broken("gave an answer that is too long");
    if (used > 0) return true;

    const size_t held = unparsed.size();
    unparsed.resize(held + kReadBytes);
    const Socket::Moved moved = socket.try_read(std::span(unparsed).subspan(held));
    unparsed.resize(held + moved.count);
    if (moved.wanted) return deadline.poll(socket.fd(), moved.wanted, at_most);
    if (moved.count > 0) return true;
    if (!parser.is_header_done() || !parser.need_eof())
      broken("closed the connection" + socket.trouble());
    parser.put_eof(error);
    return true;
  }

  [[noreturn]] void broken(const std::string& how) const {
    throw Error(SANDHOST_UNAVAILABLE, client.address().url + " " + how);
  }

  std::string& body() { return parser.get().body(); }

  HttpClient& client;
  Socket socket;
  std::string unparsed;
  http::response_parser<http::string_body> parser;
  bool is_taken = false;
};

HttpResponse::HttpResponse(HttpClient& client, Socket socket, bool has_body,
                           const Deadline& deadline)
    : state_(new State{client, std::move(socket), {}, http::response_parser<http::string_body>()}) {
  auto& parser = state_->parser;
  parser.header_limit(kReadBytes);
  parser.body_limit(UINT64_MAX);
  parser.skip(!has_body);
  try {
    while (!parser.is_header_done()) state_->read_more(deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), client.address().url + " did not answer: " + error.what());
  }
  if (parser.content_length().value_or(0) > kMaxHeldBytes)
    state_->broken("gave an answer that is too long");
}

HttpResponse::HttpResponse(HttpResponse&& other) noexcept = default;
HttpResponse& HttpResponse::operator=(HttpResponse&& other) noexcept = default;

HttpResponse::~HttpResponse() {
  if (state_ && !state_->is_taken && state_->parser.is_done() && state_->parser.keep_alive() &&
      state_->unparsed.empty()) {
    state_->client.keep_idle(std::move(state_->socket));
  }
}

unsigned HttpResponse::status() const {
  return state_->parser.get().result_int();
}

std::string HttpResponse::header(std::string_view name) const {
  return state_->parser.get()[name];
}

std::string HttpResponse::read_all(const Deadline& deadline) {
  while (!state_->parser.is_done()) state_->read_more(deadline);
  return std::exchange(state_->body(), {});
}

bool HttpResponse::await_line(Clock::duration at_most, const Deadline& deadline) {
  while (!state_->parser.is_done() && !contains(state_->body(), "\n")) {
    if (!state_->read_more(deadline, at_most)) return false;
  }
  return true;
}

std::optional<std::string> HttpResponse::read_line(const Deadline& deadline) {
  await_line(Clock::duration::max(), deadline);
  std::string& body = state_->body();
  if (!contains(body, "\n")) return std::nullopt;
  std::string line = body.substr(0, body.find('\n'));
  body.erase(0, line.size() + 1);
  return line;
}

std::pair<Socket, std::string> HttpResponse::take_connection() {
  state_->is_taken = true;
  return {std::move(state_->socket), std::move(state_->unparsed)};
}

HttpClient::HttpClient(Address address, const std::optional<Tls>& tls, std::optional<Address> proxy)
    : address_(std::move(address)), proxy_(std::move(proxy)) {
  if (tls) tls_.emplace(*tls);
  idle_.reserve(kMaxIdleConnections);
}

void HttpClient::replace_tls(const Tls& tls) {
  TlsContext context(tls);
  const std::scoped_lock lock(mutex_);
  tls_ = std::move(context);
  idle_.clear();
}

Socket HttpClient::connect(const Deadline& deadline) {
  Socket socket(proxy_.value_or(address_), deadline);
  if (proxy_) {
    socket.write(head_of({"CONNECT"}, address_, address_.host_and_port()), deadline);
    HttpResponse answer(*this, std::move(socket), false, deadline);
    socket = answer.take_connection().first;
    if (!answer.ok()) {
      throw Error(SANDHOST_UNAVAILABLE,
                  "the proxy " + proxy_->url + " answered " + std::to_string(answer.status()));
    }
  }
  std::unique_lock lock(mutex_);
  const std::optional<TlsContext> tls = tls_;
  lock.unlock();
  if (tls) socket.start_tls(*tls, address_.host, deadline);
  return socket;
}

HttpResponse HttpClient::send(const HttpRequest& request, const Deadline& deadline) {
  const std::string prefix = address_.scheme == "unix" ? "" : address_.path;
  const std::string message = head_of(request, address_, prefix + request.target) + request.body;
  std::optional<Socket> socket = take_idle();
  if (!socket) socket = connect(deadline);
  socket->write(message, deadline);
  return {*this, std::move(*socket), request.method != "HEAD", deadline};
}

std::optional<Socket> HttpClient::take_idle() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(idle_, [](const auto& each) {
    pollfd closed{each.first.fd(), POLLIN, 0};
    return Clock::now() > each.second || ::poll(&closed, 1, 0) != 0;
  });
  if (idle_.empty()) return std::nullopt;
  Socket socket = std::move(idle_.back().first);
  idle_.pop_back();
  return socket;
}

void HttpClient::keep_idle(Socket socket) {
  const std::scoped_lock lock(mutex_);
  if (idle_.size() < kMaxIdleConnections)
    idle_.emplace_back(std::move(socket), Clock::now() + kIdleLife);
}

}  // namespace sandhost::bundled
