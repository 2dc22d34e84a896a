#include "text/base64.hpp"

#include <array>
#include <cstdint>

namespace sandhost::text {
namespace {

constexpr const char* kAlphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint32_t kLargestDigit = 63;
constexpr uint8_t kWhitespace = 64;
constexpr uint8_t kInvalid = 65;

// Maps each character to its value as a digit, or to kWhitespace or kInvalid.
constexpr auto kDigitValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kInvalid);
  values[' '] = values['\r'] = values['\n'] = kWhitespace;
  for (uint8_t digit = 0; digit <= kLargestDigit; ++digit)
    values[static_cast<uint8_t>(kAlphabet[digit])] = digit;
  return values;
}();

uint32_t digit_value(char c) {
  return kDigitValues[static_cast<uint8_t>(c)];
}

// Decodes whole groups of four digits from `in` to `out`, and advances both. Stops at the first
// group that holds anything else. Nearly all of a large input takes this path.
void decode_groups(const char*& in, const char* end, char*& out) {
  const char* from = in;
  char* to = out;
  for (; end - from >= 4; from += 4, to += 3) {
    const uint32_t a = digit_value(from[0]);
    const uint32_t b = digit_value(from[1]);
    const uint32_t c = digit_value(from[2]);
    const uint32_t d = digit_value(from[3]);
    if ((a | b | c | d) > kLargestDigit) break;
    const uint32_t group = a << 18 | b << 12 | c << 6 | d;
    to[0] = static_cast<char>(group >> 16);
    to[1] = static_cast<char>(group >> 8);
    to[2] = static_cast<char>(group);
  }
  in = from;
  out = to;
}

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string encoded((bytes.size() + 2) / 3 * 4, '=');
  const auto byte = [bytes](size_t at) -> uint32_t { return static_cast<uint8_t>(bytes[at]); };
  char* out = encoded.data();
  size_t at = 0;
  for (; at + 3 <= bytes.size(); at += 3, out += 4) {
    const uint32_t group = byte(at) << 16 | byte(at + 1) << 8 | byte(at + 2);
    out[0] = kAlphabet[group >> 18];
    out[1] = kAlphabet[group >> 12 & kLargestDigit];
    out[2] = kAlphabet[group >> 6 & kLargestDigit];
    out[3] = kAlphabet[group & kLargestDigit];
  }
  if (const size_t left = bytes.size() - at; left > 0) {
    const uint32_t group = byte(at) << 16 | (left == 2 ? byte(at + 1) << 8 : 0);
    for (size_t i = 0; i <= left; ++i) out[i] = kAlphabet[group >> (18 - (6 * i)) & kLargestDigit];
  }
  return encoded;
}

std::optional<std::string> decode_base64(std::string_view encoded) {
  encoded = encoded.substr(0, encoded.find_last_not_of("= \r\n") + 1);
  std::string bytes((encoded.size() + 3) / 4 * 3, '\0');
  char* out = bytes.data();
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char* in = encoded.begin(); in != encoded.end();) {
    if (bit_count == 0) decode_groups(in, encoded.end(), out);
    if (in == encoded.end()) break;
    const uint32_t value = digit_value(*in++);
    if (value == kInvalid) return std::nullopt;
    if (value == kWhitespace) continue;
    bits = bits << 6 | value;
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    *out++ = static_cast<char>(bits >> bit_count);
  }
  // A last group of one digit does not make a byte.
  if (bit_count == 6) return std::nullopt;
  bytes.resize(out - bytes.data());
  return bytes;
}

}  // namespace sandhost::text
