// Implements --relay, an attacher that takes the host's bytes from its command line and prints the
// guest's when it ends. protocol/relay.hpp describes the messages.
#pragma once

#include <string>

namespace sandhost::guest {

// Throws if the request is damaged, or if the guest has already had a later one.
void relay_once(const std::string& argument);

}  // namespace sandhost::guest
