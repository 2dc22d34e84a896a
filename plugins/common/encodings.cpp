#include "common/encodings.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <cctype>
#include <charconv>
#include <ctime>
#include <iomanip>
#include <sstream>

namespace sandhost::bundled {
namespace {

const unsigned char* raw(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(
      bytes.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

unsigned char* writable(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

void append_hexadecimal(std::string& text, unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  text += {kDigits[byte >> 4], kDigits[byte & 15]};
}

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(writable(text), raw(bytes), static_cast<int>(bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char c) { return c == ' ' || c == '\n' || c == '\r'; });
  digits.append((4 - (digits.size() % 4)) % 4, '=');
  const size_t padding = digits.size() - (digits.find_last_not_of('=') + 1);
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (padding > 2 ||
      EVP_DecodeBlock(writable(bytes), raw(digits), static_cast<int>(digits.size())) < 0) {
    return std::nullopt;
  }
  bytes.resize(bytes.size() - padding);
  return bytes;
}

std::string digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(raw(bytes), bytes.size(), sum.data());
  std::string text;
  for (const unsigned char byte : sum) append_hexadecimal(text, byte);
  return text;
}

std::string escaped(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const bool is_plain = (c > 0 && std::isalnum(c)) || c == '-' || c == '.' || c == '_';
    if (is_plain || kept.find(c) != std::string_view::npos) {
      result += c;
    } else {
      append_hexadecimal(result += '%', c);
    }
  }
  return result;
}

std::string unescaped(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* here = &text[at];
    const bool is_escape = *here == '%' && at + 2 < text.size() &&
                           std::from_chars(here + 1, here + 3, byte, 16).ptr == here + 3;
    result += is_escape ? static_cast<char>(byte) : *here;
    at += is_escape ? 2 : 0;
  }
  return result;
}

int64_t parse_time(const std::string& text) {
  for (const char* format : {"%Y-%m-%dT%H:%M:%S", "%a, %d %b %Y %H:%M:%S"}) {
    std::istringstream in(text);
    in.imbue(std::locale::classic());
    std::tm parts{};
    if (text.empty() || !(in >> std::get_time(&parts, format))) continue;
    std::string rest;
    in >> rest;
    const size_t sign = rest.find_first_of("+-");
    if (sign == std::string::npos || rest.size() != sign + 6) return ::timegm(&parts);
    const auto pair = [&](size_t at) { return ((rest[at] - '0') * 10) + (rest[at + 1] - '0'); };
    const int offset = (pair(sign + 1) * 3600) + (pair(sign + 4) * 60);
    return ::timegm(&parts) - (rest[sign] == '+' ? offset : -offset);
  }
  return 0;
}

}  // namespace sandhost::bundled
