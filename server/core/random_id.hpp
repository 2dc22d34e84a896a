// Makes the ids of calls and of server instances.
#pragma once

#include <string>

namespace sandhost::server {

// Returns 16 random hexadecimal digits. They can be predicted, so never use them as a secret. Any
// thread may call this.
std::string random_id();

}  // namespace sandhost::server
