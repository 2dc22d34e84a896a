// SHA-256 digests. The target is sandhost_digest, which links OpenSSL.
#pragma once

#include <string>
#include <string_view>

namespace sandhost::text {

// Returns the SHA-256 of `bytes` as 64 lower-case hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace sandhost::text
