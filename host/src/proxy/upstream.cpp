#include "proxy/upstream.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "text/base64.hpp"

namespace sandhost::detail {
namespace {

// Each of a server's addresses gets this long to accept a connection.
constexpr Duration kConnectTimeout = 10s;

}  // namespace

Task<Verdict> Upstream::resolve(const HttpOrigin& origin, const Grant& grant) {
  close();
  origin_ = origin;
  checked_ = co_await resolver_.look_up(io_, origin_.destination.host);
  for (const IpAddress& address : checked_.addresses) {
    Verdict verdict = grant.check_address(address, origin_.destination.port);
    if (!verdict.is_allowed) co_return verdict;
  }
  // Behind an upstream proxy, outside names often do not resolve. That proxy is trusted to resolve
  // them, unless the policy has `allowed_ips`, which could then not be checked.
  const auto has_allowed_ips = [](const Endpoint* each) { return !each->allowed_ips.empty(); };
  if (checked_.addresses.empty() && std::ranges::any_of(grant.endpoints, has_allowed_ips))
    throw std::runtime_error(checked_.failure);
  co_return grant.verdict;
}

Task<> Upstream::connect() {
  const Destination& destination = origin_.destination;
  const auto& egress = proxy_.config().egress;
  const auto matches_host = [&](const Glob& each) { return each.matches(destination.host); };
  if (!egress.proxy || std::ranges::any_of(egress.no_proxy, matches_host)) {
    co_await dial(checked_, destination.port);
  } else {
    const Resolver::Resolution next_hop = co_await resolver_.look_up(io_, egress.proxy->host);
    co_await dial(next_hop, egress.proxy->port);
    co_await open_proxy_tunnel();
  }
  if (origin_.is_secure) {
    tls_ = proxy_.tls().connect(destination.host, *socket_);
    server_ = {tls_.get()};
  }
}

// Tries each address in turn, and reports the last one's failure.
Task<> Upstream::dial(const Resolver::Resolution& next_hop, uint16_t port) {
  std::string failure = next_hop.failure;
  for (const IpAddress& address : next_hop.addresses) {
    try {
      auto socket = std::make_unique<SocketStream>(proxy_.runtime().loop, io_.waker, address, port);
      for (const auto deadline = Clock::now() + kConnectTimeout; !socket->is_connected();)
        co_await io_.wait(deadline);
      socket_ = std::move(socket);
      server_.stream = socket_.get();
      co_return;
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
  }
  throw std::runtime_error(failure);
}

// Asks the upstream proxy, with CONNECT, for a tunnel to the origin.
Task<> Upstream::open_proxy_tunnel() {
  const std::string authority = origin_.destination.text();
  HttpHead request{.method = "CONNECT", .target = authority, .fields = {{"Host", authority}}};
  if (const std::string& login = proxy_.config().egress.proxy_login; !login.empty())
    request.fields.emplace_back("Proxy-Authorization", "Basic " + text::encode_base64(login));
  const std::string head = request.text();
  co_await io_.write(*server_.stream, head);
  HttpReader response(HttpReader::MessageKind::response_without_body);
  co_await io_.read_head(server_, response);
  if (response.head().status / 100 != 2)
    throw std::runtime_error(fmt::format("the upstream proxy answered {}", response.head().status));
}

bool Upstream::is_reusable_for(const HttpOrigin& origin) {
  if (!server_.stream || origin_.destination != origin.destination ||
      origin_.is_secure != origin.is_secure)
    return false;
  try {
    char byte = 0;
    return server_.buffer.empty() && server_.stream->read({&byte, 1}) == 0 &&
           !server_.stream->has_ended();
  } catch (const std::runtime_error&) {
    return false;
  }
}

void Upstream::close() {
  server_ = {};
  tls_.reset();
  socket_.reset();
}

}  // namespace sandhost::detail
