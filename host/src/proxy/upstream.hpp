#pragma once

#include "proxy/proxy.hpp"
#include "proxy/resolver.hpp"
#include "proxy/screen.hpp"
#include "proxy/wire.hpp"

namespace sandhost::detail {

// A connection to a server.
struct Upstream {
  // Looks the name up, and has the grant judge every address. It sends the server nothing. Throws
  // std::runtime_error if the look-up fails.
  Task<Verdict> vet(Resolver& resolver, Wire& wire, const Tunnel& wanted, const Grant& grant);
  // Dials the very addresses that were vetted, after which `side` is ready. Throws
  // std::runtime_error if the server is out of reach.
  Task<> open(Proxy& proxy, Resolver& resolver, Wire& wire);
  // Whether it is open to this place, and the server has neither closed it nor spoken out of turn.
  bool can_carry(const Tunnel& wanted);
  void close();

  Tunnel route;
  Resolver::Answer vetted;
  std::unique_ptr<SocketStream> socket;
  std::unique_ptr<Stream> tls;
  Side side;
};

}  // namespace sandhost::detail
