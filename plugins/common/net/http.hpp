// A blocking HTTP/1.1 client for calls to an engine, built on libcurl. Upgraded connections use
// Socket instead.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/deadline.hpp"
#include "common/net/route.hpp"

namespace sandhost::bundled {

using Headers = std::map<std::string, std::string>;

// Throws Error(SANDHOST_MISCONFIGURED) if a value holds a line break or a null byte.
void check_headers(const Headers& headers);

struct HttpRequest {
  std::string method;
  // The path and the query, percent-encoded.
  std::string target;
  // The body is sent as application/json unless `headers` has a Content-Type.
  std::string body;
  Headers headers;
};

// A response whose status and headers have arrived, and whose body is read on demand. It must not
// outlive its client, and only one thread may use it at a time.
//
// The reading methods throw ConnectionCut if the body is cut short, and Error if the deadline
// passes or more than 64 MiB would have to be held at once.
class HttpResponse {
 public:
  HttpResponse(HttpResponse&& other) noexcept;
  HttpResponse& operator=(HttpResponse&& other) noexcept;
  // Returns the connection to the client if the whole body has arrived, and closes it otherwise.
  ~HttpResponse();

  unsigned status() const;
  bool ok() const { return status() / 100 == 2; }
  // Returns the value of a header, or an empty string.
  std::string header(const char* name) const;
  // Returns the server that answered. Its host is an IP address, unless a proxy looked the name up.
  url::HostPort peer() const;

  // Returns the rest of the body.
  std::string read_all(const Deadline& deadline);
  // Returns at least `bytes` of the rest of the body, or all of it if it is shorter.
  std::string read_at_least(size_t bytes, const Deadline& deadline);
  // Returns the next line without its line feed, or nothing after the last whole line.
  std::optional<std::string> read_line(const Deadline& deadline);
  // Waits for up to `at_most`, and returns whether read_line() would return at once.
  bool await_line(Clock::duration at_most, const Deadline& deadline);

 private:
  friend class HttpClient;
  class Exchange;
  explicit HttpResponse(std::unique_ptr<Exchange> exchange);

  std::unique_ptr<Exchange> exchange_;
};

class CurlConnection;

// Sends requests to one server, and keeps a few connections open for reuse. Thread-safe.
class HttpClient {
 public:
  explicit HttpClient(HttpRoute route);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Sends `request` once, and waits for the head of the response, whatever its status is. Throws
  // ConnectFailed, ConnectionCut or Error.
  HttpResponse send(HttpRequest request, const Deadline& deadline);

  // Returns the route that new connections take.
  std::shared_ptr<const HttpRoute> route() const;
  // Makes all later requests use connections that were set up with `tls`.
  void replace_tls(TlsClient tls);

 private:
  friend class HttpResponse;
  void keep_idle(const HttpRoute& used, CurlConnection& connection);

  mutable std::mutex mutex_;
  std::shared_ptr<const HttpRoute> route_;
  // Every connection here was made along `route_`. The most recently used is last.
  std::vector<CurlConnection> idle_;
};

}  // namespace sandhost::bundled
