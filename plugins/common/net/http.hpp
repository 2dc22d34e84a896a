// An HTTP/1.1 client whose calls block. Only http.cpp compiles Beast's parser.
#pragma once

#include <map>

#include "common/net/socket.hpp"

namespace sandhost::bundled {

using Headers = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method;
  std::string target;
  std::string body;
  Headers headers;
};

class HttpClient;

// Its head has been read. It must not outlive its client.
class HttpResponse {
 public:
  HttpResponse(HttpClient& client, Socket socket, bool has_body, const Deadline& deadline);
  HttpResponse(HttpResponse&& other) noexcept;
  HttpResponse& operator=(HttpResponse&& other) noexcept;
  ~HttpResponse();

  unsigned status() const;
  bool ok() const { return status() / 100 == 2; }
  std::string header(std::string_view name) const;

  // These throw Error if the body is cut short or too long.
  std::string read_all(const Deadline& deadline);
  // Nothing after the last whole one.
  std::optional<std::string> read_line(const Deadline& deadline);
  // Whether `read_line` can answer at once, after at most this long.
  bool await_line(Clock::duration at_most, const Deadline& deadline);

  // After an upgrade: the connection, and what has already come on it.
  std::pair<Socket, std::string> take_connection();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Thread-safe. It keeps a few connections alive.
class HttpClient {
 public:
  HttpClient(Address address, const std::optional<Tls>& tls, std::optional<Address> proxy = {});

  HttpResponse send(const HttpRequest& request, const Deadline& deadline);
  Socket connect(const Deadline& deadline);
  const Address& address() const { return address_; }
  // For the connections that are made from now on.
  void replace_tls(const Tls& tls);

 private:
  friend class HttpResponse;
  std::optional<Socket> take_idle();
  void keep_idle(Socket socket);

  const Address address_;
  const std::optional<Address> proxy_;
  std::mutex mutex_;
  std::optional<TlsContext> tls_;
  std::vector<std::pair<Socket, Clock::time_point>> idle_;
};

// Throws Error if a value would end its line.
void check_headers(const Headers& headers);

}  // namespace sandhost::bundled
