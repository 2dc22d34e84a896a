#include "text/digest.hpp"

#include <openssl/sha.h>

#include <array>

#include "text/hex.hpp"

namespace sandhost::text {

std::string digest(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(sum.data()));
  return encode_hex({sum.data(), sum.size()});
}

}  // namespace sandhost::text
