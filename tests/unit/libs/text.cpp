// Tests of the encodings in libs/text.
#include <gtest/gtest.h>

#include <string>

#include "text/base64.hpp"
#include "text/digest.hpp"
#include "text/hex.hpp"
#include "text/percent.hpp"

namespace sandhost::text {
namespace {

std::string every_byte() {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  return bytes;
}

TEST(Base64, PadsEachLengthOfTheLastGroup) {
  EXPECT_EQ(encode_base64(""), "");
  EXPECT_EQ(encode_base64("s"), "cw==");
  EXPECT_EQ(encode_base64("sa"), "c2E=");
  EXPECT_EQ(encode_base64("san"), "c2Fu");
  EXPECT_EQ(encode_base64("\xFB\xFF\xFE!"), "+//+IQ==");
}

TEST(Base64, SkipsWhitespaceAnywhereAndNeedsNoPadding) {
  const std::string bytes = every_byte();
  const std::string encoded = encode_base64(bytes);
  for (size_t at = 0; at <= encoded.size(); ++at)
    ASSERT_EQ(decode_base64(std::string(encoded).insert(at, "\r\n ")), bytes) << at;
  EXPECT_EQ(decode_base64("c2E"), "sa");
  EXPECT_EQ(decode_base64(""), "");
}

TEST(Base64, RefusesOtherText) {
  for (const char* bad : {"c", "c2Fuc", "c2F!", "cw==cw==", "c2\tE", "-_-_", "\xFF\xFF\xFF\xFF"})
    EXPECT_EQ(decode_base64(bad), std::nullopt) << bad;
}

TEST(Percent, EncodesAllButTheKeptCharacters) {
  EXPECT_EQ(percent_encode("a-Z_0.~/ +\xC3\xA9"), "a-Z_0.~%2F%20%2B%C3%A9");
  EXPECT_EQ(percent_encode("a/b-c", "/"), "a/b%2Dc");
  EXPECT_EQ(percent_decode(percent_encode(every_byte())), every_byte());
}

TEST(Percent, RefusesAnIncompleteEscape) {
  EXPECT_EQ(percent_decode("a+%2f%2F"), "a+//");
  for (const char* bad : {"%", "a%4", "%4g", "%-1", "%%41"})
    EXPECT_EQ(percent_decode(bad), std::nullopt) << bad;
}

TEST(Digest, IsSha256InHexadecimal) {
  EXPECT_EQ(encode_hex(std::string("\x00\x9F\xFF", 3)), "009fff");
  EXPECT_EQ(digest("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace sandhost::text
