// The network failures that a caller may treat differently from other errors.
#pragma once

#include <sandhost/plugin.hpp>

namespace sandhost::bundled {

// The server, or the proxy in front of it, accepted no connection, so nothing was sent. The code is
// SANDHOST_MISCONFIGURED if this user may not open the socket, and SANDHOST_UNAVAILABLE otherwise.
struct ConnectFailed : plugin::Error {
  using Error::Error;
};

// The connection ended before the whole response had arrived. The server may have acted on the
// request.
struct ConnectionCut : plugin::Error {
  using Error::Error;
};

}  // namespace sandhost::bundled
