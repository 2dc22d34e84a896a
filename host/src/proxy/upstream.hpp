#pragma once

#include "proxy/proxy.hpp"
#include "proxy/screen.hpp"
#include "proxy/wire.hpp"

namespace sandhost::detail {

// A connection to a server.
struct Upstream {
  // Looks the name up, has the grant judge every address, and dials those very addresses. If the
  // verdict allows it, `side` is then ready. Throws std::runtime_error if the server is out of
  // reach.
  Task<Verdict> open(Proxy& proxy, Wire& wire, const Tunnel& wanted, const Grant& grant);
  // Whether it is open to this place, and the server has neither closed it nor spoken out of turn.
  bool can_carry(const Tunnel& wanted);
  void close();

  Tunnel route;
  std::unique_ptr<SocketStream> socket;
  std::unique_ptr<Stream> tls;
  Side side;
};

}  // namespace sandhost::detail
