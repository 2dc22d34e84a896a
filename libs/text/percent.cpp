#include "text/percent.hpp"

#include <charconv>
#include <cstdint>

namespace sandhost::text {
namespace {

// std::isalnum would depend on the embedder's locale.
bool is_ascii_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

std::string percent_encode(std::string_view bytes, std::string_view kept) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string encoded;
  encoded.reserve(bytes.size());
  for (const char c : bytes) {
    if (is_ascii_alphanumeric(c) || kept.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      const auto byte = static_cast<uint8_t>(c);
      encoded += {'%', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return encoded;
}

std::optional<std::string> percent_decode(std::string_view encoded) {
  std::string bytes;
  bytes.reserve(encoded.size());
  for (size_t at = 0; at < encoded.size(); ++at) {
    auto byte = static_cast<uint8_t>(encoded[at]);
    if (byte == '%') {
      const std::string_view digits = encoded.substr(at + 1, 2);
      if (digits.size() != 2 ||
          std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
        return std::nullopt;
      }
      at += 2;
    }
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace sandhost::text
