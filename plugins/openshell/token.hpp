// Bearer tokens. Both throw Error.
#pragma once

#include "openshell/discovery.hpp"

namespace sandhost::bundled::openshell {

// Empty if it uses none. A login that has expired is renewed, and written back for others to use.
std::string bearer_token(const Endpoint& endpoint, const Deadline& deadline);
// Unless nobody could read a token on its way there.
void require_private(const Address& address);

}  // namespace sandhost::bundled::openshell
