// Compares the policy's matchers and the proxy's parsers with simpler models, on random inputs from
// a fixed seed.
#include <fmt/core.h>
#include <fnmatch.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>

#include "policy/patterns.hpp"
#include "proxy/request_filter.hpp"

namespace sandhost::detail {
namespace {

class Matchers : public ::testing::Test {
 protected:
  size_t below(size_t bound) { return random_() % bound; }
  std::string one_of(const Strings& parts) { return parts[below(parts.size())]; }
  std::string some_of(const Strings& parts, size_t most) {
    std::string text;
    for (size_t count = below(most + 1); count > 0; --count) text += one_of(parts);
    return text;
  }

 private:
  std::mt19937 random_{7};
};

Policy policy_with(const Strings& endpoints) {
  return Policy::load(parse_document(
      "{version: 1, network_policies: {it: {binaries: [{path: /bin/it}], endpoints: [" +
          join(endpoints, ",") + "]}}}",
      {}));
}

std::string rest(const std::string& more) {
  return "{host: a.test, port: 443, protocol: rest, enforcement: enforce, " + more + "}";
}

bool allows(const Policy& policy, const std::string& method, const std::string& target) {
  return policy.grant({"/bin/it"}, {"a.test", 443})
      .check_request(method, Target::parse(target))
      .is_allowed;
}

TEST_F(Matchers, AGlobAgreesWithFnmatch) {
  for (int i = 0; i < 20000; ++i) {
    const std::string pattern =
        some_of({"a", "b", "/", "?", "*a", "*/", "[ab]", "[!a/]", "[^b/]", "[a-b]", "\\*"}, 4) +
        one_of({"", "*"});
    const std::string text = some_of({"a", "b", "/", "*"}, 5);
    ASSERT_EQ(Glob(pattern, '/').matches(text),
              ::fnmatch(pattern.c_str(), text.c_str(), FNM_PATHNAME) == 0)
        << pattern << " " << text;
  }
}

TEST_F(Matchers, TwoStarsCrossSeparatorsAsAWholeSegmentAndBracesAreAlternatives) {
  for (int i = 0; i < 5000; ++i) {
    const std::string left = some_of({"a", "b", "."}, 3) + one_of({"a", "b"});
    const std::string right = one_of({"a", "b"}) + some_of({"a", "b", "."}, 3);
    const std::string text = some_of({"a", "b", "."}, 6);
    ASSERT_EQ(Glob(left + ".**", '.').matches(text), text.starts_with(left + "."));
    ASSERT_EQ(Glob("**." + right, '.').matches(text), text.ends_with("." + right));
    ASSERT_EQ(Glob(join({left, right}, "**"), '.').matches(text),
              Glob(join({left, right}, "*"), '.').matches(text));
    ASSERT_EQ(Glob("{" + join({left, right}, ",") + "}", '.').matches(text),
              text == left || text == right);
  }
  EXPECT_TRUE(Glob("/a/**/b", '/').matches("/a/b"));
  EXPECT_TRUE(Glob("/a/**/b", '/').matches("/a/x/y/b"));
  EXPECT_FALSE(Glob("/a/**/b", '/').matches("/a/xb"));
  EXPECT_FALSE(Glob(join(Strings(200, "a"), "*") + "b", '/').matches(std::string(9000, 'a')));
}

TEST_F(Matchers, APathIsNormalisedAsAFilesystemWould) {
  for (int i = 0; i < 5000; ++i) {
    const std::string raw =
        "/x/x/x/x/x/x" + some_of({"/a", "/%62", "/", "/.", "/..", "/%2e%2E", "/.%2e", "/..."}, 6);
    const Target target = Target::parse(raw);
    ASSERT_EQ(target.path, std::filesystem::path(percent_decoded(raw)).lexically_normal().string())
        << raw;
    ASSERT_EQ(Target::parse(target.text()).path, target.path);
  }
}

TEST_F(Matchers, AnEncodedPatternMatchesThePathThatItSpells) {
  for (int i = 0; i < 3000; ++i) {
    const std::string raw =
        "/x" +
        some_of({"a", "/b", "%20", "%c3%A9", "%41", "%7e", "%2a", "%2C", "%5B", "|", "@"}, 5);
    const std::string pattern = encode_path_pattern(raw);
    ASSERT_TRUE(Glob(pattern, '/').matches(Target::parse(raw).path)) << raw;
    ASSERT_EQ(encode_path_pattern(pattern), pattern);
  }
}

TEST_F(Matchers, ANetworkHoldsWhatItsMaskSays) {
  const auto text_of = [](uint32_t n) {
    return join({std::to_string(n >> 24), std::to_string(n >> 16 & 255),
                 std::to_string(n >> 8 & 255), std::to_string(n & 255)},
                ".");
  };
  for (int i = 0; i < 3000; ++i) {
    const uint32_t first = below(UINT32_MAX);
    const uint32_t other = first ^ (1U << below(32));
    const size_t bits = below(33);
    ASSERT_EQ(IpNetwork::parse(text_of(first) + "/" + std::to_string(bits))
                  ->contains(*IpAddress::parse(text_of(other))),
              uint64_t{first ^ other} >> (32 - bits) == 0);
    for (const uint32_t shut : {0x7F000000 | first >> 8, 0xA9FE0000 | first >> 16}) {
      const std::string spelt = one_of({"", "::ffff:", "64:ff9b::", "::"}) + text_of(shut);
      ASSERT_EQ(classify(*IpAddress::parse(spelt)), AddressClass::forbidden) << spelt;
    }
  }
}

TEST_F(Matchers, AHostPatternTakesWholeLabelsOfItsOwnDomain) {
  const Policy policy =
      policy_with({"{host: '*.One.test', port: 1}", "{host: '**.one.test', port: 2}"});
  for (int i = 0; i < 2000; ++i) {
    const std::string labels = some_of({"a.", "B.", "one.", "test."}, 3);
    const std::string domain =
        one_of({"one.test", "ONE.test", "one.test.", "bone.test", "one.test.a", "one-test"});
    const bool is_under = !labels.empty() && lower_case(domain) == "one.test";
    const auto is_granted = [&](uint16_t port, const char* binary) {
      return policy.grant({binary}, Destination::parse(labels + domain, port)).verdict.is_allowed;
    };
    ASSERT_EQ(is_granted(1, "/bin/it"), is_under && std::ranges::count(labels, '.') == 1)
        << labels << domain;
    ASSERT_EQ(is_granted(2, "/bin/it"), is_under) << labels << domain;
    ASSERT_FALSE(is_granted(3, "/bin/it") || is_granted(2, "/bin/other"));
  }
}

TEST_F(Matchers, ASymlinksNameMatchesNoPattern) {
  const auto is_granted = [](const std::string& binary) {
    return Policy::load(parse_document("{version: 1, network_policies: {it: {binaries: [{path: '" +
                                           binary + "'}], endpoints: [{host: a.test, port: 1}]}}}",
                                       {}))
        .grant({"/opt/real", "=/bin/link"}, {"a.test", 1})
        .verdict.is_allowed;
  };
  EXPECT_TRUE(is_granted("/bin/link"));
  EXPECT_TRUE(is_granted("/opt/*"));
  EXPECT_FALSE(is_granted("/bin/*"));
  EXPECT_FALSE(is_granted("**/link"));
}

TEST_F(Matchers, AGatewayIsSentTheDefaultsAndTheTypesThatWereMeant) {
  const std::string json = Policy::load(parse_document(R"(
version: 1
network_policies:
  it:
    endpoints:
      - {host: a.test, port: 1, protocol: rest, access: full}
      - {host: b.test, port: 1, protocol: rest, access: full, enforcement: audit}
      - {host: c.test, port: 1, protocol: tcp}
network_middlewares:
  it: {middleware: m, endpoints: {include: [a.test]},
       config: {a: "123", b: 'true', c: 123, d: true, e: [!!str 1, 1.5, x]}}
)",
                                                       {}))
                               .json;
  for (const char* part :
       {R"("enforcement":"enforce","host":"a.test")", R"("enforcement":"audit","host":"b.test")",
        R"({"host":"c.test")", R"({"a":"123","b":"true","c":123,"d":true,"e":["1",1.5,"x"]})"})
    EXPECT_NE(json.find(part), std::string::npos) << part << " in " << json;
}

TEST_F(Matchers, SomeRuleMustAllowAndNoneDenyInAnyOrder) {
  const Strings methods{"GET", "POST", "DELETE"};
  const Strings paths{"/a", "/b", "/a/b"};
  for (int i = 0; i < 100; ++i) {
    const std::string method = one_of(methods);
    const std::string path = one_of(paths);
    std::array<bool, 2> is_met{};
    const auto rule = [&](bool to_deny) {
      const std::string its_method = below(3) ? one_of(methods) : "*";
      const std::string its_path = below(3) ? one_of(paths) : "/**";
      is_met.at(to_deny) |=
          (its_method == "*" || its_method == method) && (its_path == "/**" || its_path == path);
      return fmt::format("{{method: '{}', path: '{}'}}", its_method, its_path);
    };
    Strings endpoints(1 + below(3));
    for (std::string& each : endpoints)
      each = rest("rules: [{allow: " + rule(false) + "}], deny_rules: [" + rule(true) + "]");
    ASSERT_EQ(allows(policy_with(endpoints), method, path), is_met[0] && !is_met[1]);
  }
}

TEST_F(Matchers, ARepeatedQueryKeyHidesNothing) {
  const std::string rule = "{method: GET, path: /, query: {k: 'a*'}}";
  const Policy allowing = policy_with({rest("rules: [{allow: " + rule + "}]")});
  const Policy denying = policy_with({rest("access: full, deny_rules: [" + rule + "]")});
  for (int i = 0; i < 1000; ++i) {
    const std::string query = some_of({"k=a1&", "%6b=%611&", "k=b2&", "k=2&", "other=a&", "&"}, 4);
    const bool has_match = query.find("1&") != std::string::npos;
    ASSERT_EQ(allows(allowing, "GET", "/?" + query),
              has_match && query.find("2&") == std::string::npos)
        << query;
    ASSERT_EQ(allows(denying, "HEAD", "/?" + query), !has_match) << query;
  }
}

TEST_F(Matchers, ASecretIsScrubbedWhereverItIsCut) {
  for (int i = 0; i < 3000; ++i) {
    const std::string secret = "a" + some_of({"a", "b"}, 4);
    const std::string text = some_of({"a", "b", secret}, 12);
    Scrubber scrubber;
    scrubber.add(secret);
    std::string passed;
    for (size_t at = 0, size = 0; at < text.size(); at += size)
      passed += scrubber.pass(text.substr(at, size = below(5)), false);
    passed += scrubber.pass({}, true);
    ASSERT_EQ(passed.find(secret), std::string::npos);
    std::string whole = text;
    scrubber.scrub(whole);
    ASSERT_EQ(passed, whole);
  }
}

TEST_F(Matchers, ARequestEndsAtTheSamePlaceHoweverItArrives) {
  for (int i = 0; i < 500; ++i) {
    const std::string body = "x" + some_of({"0", "\r\n", "x"}, 4);
    const std::string size = std::to_string(body.size());
    const std::string text =
        "POST / HTTP/1.1\r\n" +
        one_of({join({"Content-Length: " + size, body}, "\r\n\r\n"),
                join({"Transfer-Encoding: chunked\r\n", size, body, "0\r\n\r\n"}, "\r\n")}) +
        "GET /next";
    HttpReader reader(HttpReader::MessageKind::request);
    std::string got;
    size_t used = 0;
    for (size_t arrived = 0; !reader.is_done();) {
      arrived = std::min(arrived + below(6), text.size());
      std::string_view piece;
      used += reader.put(std::string_view(text).substr(used, arrived - used), piece);
      got += piece;
    }
    ASSERT_EQ(got, body);
    ASSERT_EQ(text.substr(used), "GET /next");
  }
}

}  // namespace
}  // namespace sandhost::detail
