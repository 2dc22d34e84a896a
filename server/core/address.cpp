#include "core/address.hpp"

#include <arpa/inet.h>
#include <sys/un.h>

#include <sandhost/result.hpp>

#include <charconv>
#include <filesystem>

namespace sandhost::server {
namespace {

Address socket_at(const std::filesystem::path& path, const std::string& key) {
  Address address{.path = std::filesystem::absolute(path).lexically_normal()};
  if (address.path.size() >= sizeof(sockaddr_un::sun_path)) {
    throw Error("BadConfig", key + ": a socket's path may have at most 107 bytes, and " +
                                 address.path + " has more; choose a shorter one");
  }
  return address;
}

}  // namespace

Address Address::parse(const std::string& text, const std::string& key) {
  constexpr std::string_view kScheme = "unix:";
  if (text.starts_with(kScheme) && text != kScheme)
    return socket_at(text.substr(kScheme.size()), key);
  const size_t colon = text.rfind(':');
  const bool has_slash = text.find('/') != std::string::npos;
  if (colon == std::string::npos && has_slash) return socket_at(text, key);

  Address address{.host = text.substr(0, colon)};
  const char* end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data() + (colon + 1), end, address.port);
  const bool is_bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (is_bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  if (colon == std::string::npos || has_slash || stop != end || failure != std::errc() ||
      address.host.find_first_of(is_bracketed ? "@ " : "@ :") != std::string::npos) {
    throw Error("BadConfig", key + ": '" + text +
                                 "' is not an address; write unix:PATH, HOST:PORT or [IPV6]:PORT");
  }
  if (address.host.empty()) address.host = "0.0.0.0";
  return address;
}

Address Address::usual() {
  // NOLINTBEGIN(concurrency-mt-unsafe): nothing sets any
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  if (runtime && *runtime)
    return socket_at(std::string(runtime) + "/sandhost.sock", "$XDG_RUNTIME_DIR");
  return socket_at(std::string(home ? home : ".") + "/.sandhost.sock", "$HOME");
}

bool Address::is_loopback() const {
  in_addr v4{};
  in6_addr v6{};
  return host == "localhost" ||
         (::inet_pton(AF_INET, host.c_str(), &v4) == 1 && ntohl(v4.s_addr) >> 24 == 127) ||
         (::inet_pton(AF_INET6, host.c_str(), &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

std::string Address::text() const {
  if (is_socket()) return "unix:" + path;
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" +
         std::to_string(port);
}

}  // namespace sandhost::server
