// A connection to an engine: a Unix socket, TCP, or TLS.
#pragma once

#include <memory>
#include <optional>

#include "common/deadline.hpp"
#include "common/os.hpp"

struct ssl_st;
struct ssl_ctx_st;

namespace sandhost::bundled {

struct Tls {
  // PEM. With no authority, the system's are trusted.
  std::string authority;
  std::string certificate;
  std::string key;
  // The name that the server must prove, if that is not its host.
  std::string server_name;
  bool verify = true;
  // To ask for by ALPN, such as "h2".
  std::string protocol;
};

struct Address {
  // SCHEME://HOST[:PORT][/PATH], or unix://PATH. Throws Error.
  static Address parse(const std::string& url, const std::string& usual_port);
  std::string host_and_port() const;

  std::string url;
  std::string scheme;
  std::string host;
  std::string port;
  std::string path;
};

class TlsContext {
 public:
  explicit TlsContext(const Tls& tls);

 private:
  friend class Socket;
  std::shared_ptr<ssl_ctx_st> context_;
  std::string server_name_;
};

class Socket {
 public:
  Socket(const Address& address, const Deadline& deadline);
  void start_tls(const TlsContext& context, const std::string& host, const Deadline& deadline);

  // With a count of zero: the poll events to wait for, or none if the connection has ended.
  struct Moved {
    size_t count;
    short wanted;
  };
  Moved try_read(std::span<char> room);
  Moved try_write(std::string_view bytes);
  void write(std::string_view bytes, const Deadline& deadline);
  void end_writing();

  int fd() const { return fd_.get(); }
  // Why it ended, in a form to append to a message.
  const std::string& trouble() const { return trouble_; }

 private:
  Moved after_tls(int result);
  Moved after_call(ssize_t result, short events);

  Fd fd_;
  std::shared_ptr<ssl_st> tls_;
  std::string trouble_;
};

}  // namespace sandhost::bundled
