#include "proxy/upstream.hpp"

#include <sandhost/text.hpp>

#include <algorithm>

namespace sandhost::detail {
namespace {

constexpr Duration kDialPatience = 10s;

Task<std::unique_ptr<SocketStream>> dial(Proxy& proxy, Wire& wire, const Resolver::Answer& found,
                                         uint16_t port) {
  std::string why = found.failure;
  for (const IpAddress& address : found.addresses) {
    try {
      auto socket = std::make_unique<SocketStream>(proxy.runtime().loop, wire.waker, address, port);
      for (const auto deadline = Clock::now() + kDialPatience; !socket->is_connected();)
        co_await wire.wait(deadline);
      co_return std::move(socket);
    } catch (const std::runtime_error& error) {
      why = error.what();
    }
  }
  throw std::runtime_error(why);
}

Task<> ask_for_tunnel(Wire& wire, Side& side, const Destination& destination,
                      const std::string& login) {
  Head request{
      .method = "CONNECT", .target = destination.text(), .fields = {{"Host", destination.text()}}};
  if (!login.empty())
    request.fields.emplace_back("Proxy-Authorization", "Basic " + encode_base64(login));
  const std::string text = request.text();
  co_await wire.write(*side.stream, text);
  MessageReader answer(MessageReader::Kind::response_without_body);
  co_await wire.read_head(side, answer);
  if (answer.head().status / 100 != 2)
    throw std::runtime_error(fmt::format("the upstream proxy answered {}", answer.head().status));
}

}  // namespace

Task<Verdict> Upstream::vet(Resolver& resolver, Wire& wire, const Tunnel& wanted,
                            const Grant& grant) {
  close();
  route = wanted;
  vetted = co_await resolver.look_up(wire, route.destination.host);
  for (const IpAddress& address : vetted.addresses) {
    Verdict verdict = grant.check_address(address, route.destination.port);
    if (!verdict.is_allowed) co_return verdict;
  }
  const auto has_list = [](const Endpoint* each) { return !each->allowed_ips.empty(); };
  // Behind a proxy, outside names are often unknown. It is trusted with those, but not with a list.
  if (vetted.addresses.empty() && std::ranges::any_of(grant.endpoints, has_list))
    throw std::runtime_error(vetted.failure);
  co_return grant.verdict;
}

Task<> Upstream::open(Proxy& proxy, Resolver& resolver, Wire& wire) {
  const Destination& destination = route.destination;
  const auto& egress = proxy.config().egress;
  const bool is_direct =
      !egress.proxy || std::ranges::any_of(egress.no_proxy, [&](const Glob& each) {
        return each.matches(destination.host);
      });
  Resolver::Answer next_hop = vetted;
  if (!is_direct) next_hop = co_await resolver.look_up(wire, egress.proxy->host);
  socket = co_await dial(proxy, wire, next_hop, is_direct ? destination.port : egress.proxy->port);
  side.stream = socket.get();
  if (!is_direct) co_await ask_for_tunnel(wire, side, destination, egress.proxy_login);
  if (route.is_secure) {
    tls = proxy.tls().connect_to(destination.host, *socket);
    side = {tls.get()};
  }
}

bool Upstream::can_carry(const Tunnel& wanted) {
  if (!side.stream || route.destination != wanted.destination ||
      route.is_secure != wanted.is_secure)
    return false;
  try {
    char byte = 0;
    return side.unused.empty() && side.stream->read({&byte, 1}) == 0 && !side.stream->has_ended();
  } catch (const std::runtime_error&) {
    return false;
  }
}

void Upstream::close() {
  side = {};
  tls.reset();
  socket.reset();
}

}  // namespace sandhost::detail
