#include "text/hex.hpp"

namespace sandhost::text {

std::string encode_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string encoded;
  encoded.reserve(bytes.size() * 2);
  for (const unsigned char byte : bytes) encoded += {kDigits[byte >> 4], kDigits[byte & 15]};
  return encoded;
}

}  // namespace sandhost::text
