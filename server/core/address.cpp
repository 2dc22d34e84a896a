#include "core/address.hpp"

#include <sys/un.h>

#include <sandhost/result.hpp>

#include <filesystem>
#include <optional>
#include <string_view>

#include "posix/process.hpp"

namespace sandhost::server {
namespace {

SocketAddress unix_address(const std::filesystem::path& path, const std::string& key) {
  SocketAddress address{.path = std::filesystem::absolute(path).lexically_normal()};
  if (address.path.size() >= sizeof(sockaddr_un::sun_path)) {
    throw Error(ErrorCode::bad_config, key + ": a socket's path may have at most 107 bytes, and " +
                                           address.path + " has more; choose a shorter one");
  }
  return address;
}

}  // namespace

SocketAddress SocketAddress::parse(const std::string& text, const std::string& key) {
  constexpr std::string_view kScheme = "unix:";
  if (text.starts_with(kScheme) && text != kScheme) {
    return unix_address(text.substr(kScheme.size()), key);
  }
  if (text.find(':') == std::string::npos && text.find('/') != std::string::npos) {
    return unix_address(text, key);
  }
  std::optional<url::HostPort> tcp = url::HostPort::parse(text);
  if (!tcp) {
    throw Error(
        ErrorCode::bad_config,
        key + ": '" + text + "' is not an address; write unix:PATH, HOST:PORT or [IPV6]:PORT");
  }
  if (tcp->host.empty()) tcp->host = "0.0.0.0";
  return {.tcp = *tcp};
}

SocketAddress SocketAddress::default_socket() {
  if (const std::string runtime = get_env("XDG_RUNTIME_DIR"); !runtime.empty()) {
    return unix_address(runtime + "/sandhost.sock", "$XDG_RUNTIME_DIR");
  }
  const std::string home = get_env("HOME");
  return unix_address((home.empty() ? "." : home) + "/.sandhost.sock", "$HOME");
}

std::string SocketAddress::text() const {
  return is_unix() ? "unix:" + path : tcp.text();
}

}  // namespace sandhost::server
