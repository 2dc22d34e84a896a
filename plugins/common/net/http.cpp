#include "common/net/http.hpp"

#include <functional>
#include <string_view>
#include <utility>

#include "common/net/curl_transfer.hpp"
#include "common/net/errors.hpp"

namespace sandhost::bundled {
namespace {

constexpr size_t kMaxHeadBytes = 65536;
constexpr size_t kMaxBufferedBytes = size_t{64} << 20;
constexpr size_t kMaxIdleConnections = 8;

CurlList header_lines(const HttpRequest& request, const HttpAddress& address) {
  check_headers(request.headers);
  Headers headers = request.headers;
  // An empty value stops libcurl from adding a header of its own.
  headers.insert({{"Host", address.authority()},
                  {"Content-Type", request.body.empty() ? "" : "application/json"},
                  {"Accept", ""},
                  {"Expect", ""}});
  CurlList lines;
  for (const auto& [name, value] : headers) lines.append(std::string(name).append(": ") + value);
  return lines;
}

}  // namespace

void check_headers(const Headers& headers) {
  for (const auto& [name, value] : headers) {
    if (value.find_first_of(std::string_view("\r\n\0", 3)) == std::string::npos) continue;
    throw Error(SANDHOST_MISCONFIGURED, "the value for the header " + name + " holds a line break");
  }
}

// One request and its response. libcurl holds pointers into this object, so it never moves.
class HttpResponse::Exchange {
 public:
  Exchange(HttpClient& client, std::shared_ptr<const HttpRoute> route, CurlConnection connection,
           HttpRequest request)
      : client_(client),
        route_(std::move(route)),
        connection_(std::move(connection)),
        request_(std::move(request)),
        header_lines_(header_lines(request_, route_->address)),
        transfer_(std::in_place, *route_, request_.target, connection_) {
    transfer_->set(CURLOPT_HTTPHEADER, header_lines_.get());
    if (request_.method == "HEAD") transfer_->set(CURLOPT_NOBODY, 1L);
    if (request_.method == "POST" || !request_.body.empty()) {
      transfer_->set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
      transfer_->set(CURLOPT_POSTFIELDS, request_.body.c_str());
    }
    transfer_->set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    transfer_->set(CURLOPT_HEADERFUNCTION, on_header_line);
    transfer_->set(CURLOPT_HEADERDATA, this);
    transfer_->set(CURLOPT_WRITEFUNCTION, on_body_bytes);
    transfer_->set(CURLOPT_WRITEDATA, this);
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    const bool is_reusable = transfer_->has_succeeded();
    transfer_.reset();
    if (is_reusable) client_.keep_idle(*route_, connection_);
  }

  void await_head(const Deadline& deadline) {
    try {
      run_until([this] { return has_head_; }, deadline);
    } catch (const Error& error) {
      if (error.code() != SANDHOST_INTERRUPTED) throw;
      throw Error(error.code(), route_->address.url + " did not answer: " + error.what());
    }
    // libcurl reports success if the connection closes in the middle of the head.
    if (!has_head_)
      throw ConnectionCut(SANDHOST_UNAVAILABLE, route_->address.url + " closed the connection");
    if (transfer_->info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T) >
        static_cast<curl_off_t>(kMaxBufferedBytes)) {
      throw_too_long();
    }
  }

  bool run_until(const std::function<bool()>& is_satisfied, const Deadline& deadline,
                 Clock::duration at_most = Clock::duration::max()) {
    const bool is_ready =
        transfer_->run_until([&] { return is_too_long_ || is_satisfied(); }, deadline, at_most);
    if (is_too_long_) throw_too_long();
    return is_ready;
  }

  unsigned status() const { return transfer_->info<long>(CURLINFO_RESPONSE_CODE); }
  std::string header(const char* name) const { return transfer_->header(name); }
  url::HostPort peer() const {
    const char* address = transfer_->info<const char*>(CURLINFO_PRIMARY_IP);
    const url::HostPort& server = route_->address.server;
    return route_->proxy || !address ? server : url::HostPort{address, server.port};
  }

  // The part of the body that has arrived and has not been read.
  std::string body;

 private:
  static size_t on_header_line(char* line, size_t /*one*/, size_t length, void* user) noexcept {
    auto& self = *static_cast<Exchange*>(user);
    self.head_bytes_ += length;
    self.is_too_long_ |= self.head_bytes_ > kMaxHeadBytes;
    // A blank line ends a head, and a 1xx head is followed by another.
    self.has_head_ |= (line[0] == '\r' || line[0] == '\n') && self.status() >= 200;
    return self.is_too_long_ ? CURL_WRITEFUNC_ERROR : length;
  }

  // No exception may pass through libcurl.
  static size_t on_body_bytes(char* bytes, size_t /*one*/, size_t length, void* user) noexcept {
    auto& self = *static_cast<Exchange*>(user);
    try {
      self.is_too_long_ |= self.body.size() + length > kMaxBufferedBytes;
      if (!self.is_too_long_) self.body.append(bytes, length);
    } catch (const std::exception&) {
      self.is_too_long_ = true;
    }
    return self.is_too_long_ ? CURL_WRITEFUNC_ERROR : length;
  }

  [[noreturn]] void throw_too_long() const {
    throw Error(SANDHOST_UNAVAILABLE, route_->address.url + " gave an answer that is too long");
  }

  HttpClient& client_;
  const std::shared_ptr<const HttpRoute> route_;
  CurlConnection connection_;
  const HttpRequest request_;
  const CurlList header_lines_;
  size_t head_bytes_ = 0;
  bool has_head_ = false;
  bool is_too_long_ = false;
  // The destructor ends the transfer before it hands the connection on.
  std::optional<CurlTransfer> transfer_;
};

HttpResponse::HttpResponse(std::unique_ptr<Exchange> exchange) : exchange_(std::move(exchange)) {}
HttpResponse::HttpResponse(HttpResponse&& other) noexcept = default;
HttpResponse& HttpResponse::operator=(HttpResponse&& other) noexcept = default;
HttpResponse::~HttpResponse() = default;

unsigned HttpResponse::status() const {
  return exchange_->status();
}

std::string HttpResponse::header(const char* name) const {
  return exchange_->header(name);
}

url::HostPort HttpResponse::peer() const {
  return exchange_->peer();
}

std::string HttpResponse::read_all(const Deadline& deadline) {
  exchange_->run_until([] { return false; }, deadline);
  return std::exchange(exchange_->body, {});
}

std::string HttpResponse::read_at_least(size_t bytes, const Deadline& deadline) {
  exchange_->run_until([&] { return exchange_->body.size() >= bytes; }, deadline);
  return std::exchange(exchange_->body, {});
}

bool HttpResponse::await_line(Clock::duration at_most, const Deadline& deadline) {
  const auto has_line = [this] { return exchange_->body.find('\n') != std::string::npos; };
  return exchange_->run_until(has_line, deadline, at_most);
}

std::optional<std::string> HttpResponse::read_line(const Deadline& deadline) {
  await_line(Clock::duration::max(), deadline);
  std::string& body = exchange_->body;
  const size_t end = body.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = body.substr(0, end);
  body.erase(0, end + 1);
  return line;
}

HttpClient::HttpClient(HttpRoute route) : route_(std::make_shared<HttpRoute>(std::move(route))) {
  // keep_idle() runs in a destructor, so it must not allocate.
  idle_.reserve(kMaxIdleConnections);
}

HttpClient::~HttpClient() = default;

HttpResponse HttpClient::send(HttpRequest request, const Deadline& deadline) {
  std::optional<CurlConnection> connection;
  std::unique_lock lock(mutex_);
  std::shared_ptr<const HttpRoute> current = route_;
  if (!idle_.empty()) {
    connection = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  auto exchange = std::make_unique<HttpResponse::Exchange>(
      *this, std::move(current), connection ? std::move(*connection) : CurlConnection(),
      std::move(request));
  exchange->await_head(deadline);
  return HttpResponse(std::move(exchange));
}

std::shared_ptr<const HttpRoute> HttpClient::route() const {
  const std::scoped_lock lock(mutex_);
  return route_;
}

void HttpClient::replace_tls(TlsClient tls) {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  route_ = std::make_shared<HttpRoute>(HttpRoute{route_->address, std::move(tls), route_->proxy});
}

void HttpClient::keep_idle(const HttpRoute& used, CurlConnection& connection) {
  const std::scoped_lock lock(mutex_);
  if (&used == route_.get() && idle_.size() < kMaxIdleConnections)
    idle_.push_back(std::move(connection));
}

}  // namespace sandhost::bundled
