// Tests of the encodings in libs/text.
#include <gtest/gtest.h>

#include <random>
#include <regex>
#include <string>

#include "text/base64.hpp"
#include "text/digest.hpp"
#include "text/hex.hpp"
#include "text/percent.hpp"
#include "text/trace_context.hpp"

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

// The standard's grammar, written as a pattern, judges valid headers after a few random edits.
TEST(TraceContext, AgreesWithTheGrammar) {
  const std::string fields = "-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}";
  const std::regex first_version("00" + fields);
  const std::regex later_version("(?!00|ff)[0-9a-f]{2}" + fields + "(?:-.*)?");
  const std::string letters("00ff1a--AG ,\0\xff", 14);
  std::mt19937 random(1);
  int valid = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string header = std::string(i % 2 ? "00-" : "f0-") + std::string(31, '0') + "a-" +
                         std::string(15, '0') + "b-01" + (i % 3 ? "" : "-more");
    for (auto edits = random() % 4; edits > 0; --edits) {
      header.replace(random() % (header.size() + 1), random() % 2, random() % 2,
                     letters[random() % letters.size()]);
    }
    std::smatch match;
    const bool is_valid = std::regex_match(header, match, first_version) ||
                          std::regex_match(header, match, later_version);
    valid += is_valid ? 1 : 0;
    ASSERT_EQ(trace_id_in(header), is_valid ? match.str(1) : "") << header;
  }
  EXPECT_GT(valid, 500);
  EXPECT_LT(valid, 4500);
}

}  // namespace
}  // namespace sandhost::text
