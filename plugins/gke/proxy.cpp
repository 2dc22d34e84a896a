#include "gke/proxy.hpp"

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "text/ip_address.hpp"

namespace sandhost::bundled::gke {
namespace {

// Go reads the name in capitals first, unlike most other programs.
std::string spelling_in_use(const std::string& variable) {
  return get_env(variable.c_str()).empty() ? lower_case(variable) : variable;
}

// `entry` is one of the items of $NO_PROXY. Names are compared as text, and never looked up.
bool exempts(const std::string& entry, const url::HostPort& server) {
  if (entry == "*") return true;
  const auto address = IpAddress::parse(server.host);
  if (contains(entry, "/")) {
    // In Go, a range holds only addresses of its own family.
    const auto range = IpNetwork::parse(entry);
    return address && range && range->prefix.is_v4() == address->is_v4() &&
           range->contains(*address);
  }
  std::string host = entry;
  const size_t colon = entry.rfind(':');
  if (colon != std::string::npos && !IpAddress::parse(entry)) {
    const std::string port = entry.substr(colon + 1);
    if (!port.empty() && port != std::to_string(server.port)) return false;
    host.resize(colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  }
  if (address) return address == IpAddress::parse(host);
  if (host.empty()) return false;
  if (host.starts_with("*.")) host.erase(0, 1);
  const std::string name = lower_case(server.host);
  return host.starts_with('.') ? name.ends_with(host) : name == host || name.ends_with("." + host);
}

bool is_reached_directly(const url::HostPort& server) {
  const Strings entries = split(lower_case(get_env(spelling_in_use("NO_PROXY").c_str())), ',');
  return server.is_loopback() || std::ranges::any_of(entries, [&](const std::string& entry) {
           return exempts(trimmed(entry), server);
         });
}

// No message quotes `written`, because it may hold a password.
ProxyServer parse_proxy(const std::string& written, const std::string& source) {
  const size_t divider = written.find("://");
  const bool has_scheme = divider != std::string::npos;
  const std::string scheme = has_scheme ? lower_case(written.substr(0, divider)) : "http";
  std::string rest = has_scheme ? written.substr(divider + 3) : written;
  std::string userinfo;
  if (const size_t at_sign = rest.rfind('@'); at_sign != std::string::npos) {
    userinfo = rest.substr(0, at_sign);
    rest.erase(0, at_sign + 1);
  }
  const bool is_socks = scheme == "socks5" || scheme == "socks5h";
  const uint16_t default_port = is_socks ? 1080 : 80;
  const std::string bare = scheme + "://" + rest;
  if ((!is_socks && scheme != "http") || !url::ServerUrl::parse(bare, default_port)) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        source + " must have the form http://HOST:PORT or socks5://HOST:PORT, " +
                            "with any USER:PASSWORD@ before the host" +
                            (source.starts_with('$') ? "; or put the cluster in $NO_PROXY" : ""));
  }
  return {.address = HttpAddress::parse(bare, default_port),
          .is_socks = is_socks,
          .userinfo = std::move(userinfo),
          .variable = source.starts_with('$') ? source : ""};
}

}  // namespace

std::optional<ProxyServer> find_proxy(const HttpAddress& server, const std::string& proxy_url) {
  if (!proxy_url.empty()) return parse_proxy(proxy_url, "the kubeconfig's proxy-url");
  const bool uses_tls = server.scheme == "https";
  const std::string variable = spelling_in_use(uses_tls ? "HTTPS_PROXY" : "HTTP_PROXY");
  const std::string written = get_env(variable.c_str());
  if (written.empty() || is_reached_directly(server.server)) return std::nullopt;
  if (!uses_tls && !get_env("REQUEST_METHOD").empty()) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "$" + variable + " is not trusted in a CGI program, where a request's " +
                            "header can set it; use the kubeconfig's proxy-url");
  }
  return parse_proxy(written, "$" + variable);
}

}  // namespace sandhost::bundled::gke
