// Tests of the parsers in libs/url.
#include "url/url.hpp"

#include <gtest/gtest.h>

namespace sandhost::url {
namespace {

TEST(HostPort, ReadsBackWhatItWrites) {
  for (const char* good :
       {"a_b.example:1", "10.0.0.1:65535", "[::1]:0", "[fe80::1%eth0]:80", ":80"})
    EXPECT_EQ(HostPort::parse(good).value_or(HostPort()).text(), good);
  EXPECT_EQ(HostPort::parse("[::1]:80"), (HostPort{"::1", 80}));
}

TEST(HostPort, RefusesOtherText) {
  for (const char* bad : {"", "a", "a:", "a:65536", "a:8x", "::1:80", "u@a:80", "a b:80", "a:80/"})
    EXPECT_FALSE(HostPort::parse(bad)) << bad;
}

TEST(HostPort, KnowsLoopbackWithoutALookUp) {
  for (const char* host : {"localhost", "127.8.0.1", "::1"})
    EXPECT_TRUE(HostPort{host}.is_loopback()) << host;
  for (const char* host : {"", "127.0.0.1.example", "128.0.0.1", "::"})
    EXPECT_FALSE(HostPort{host}.is_loopback()) << host;
}

TEST(ServerUrl, SplitsAUrl) {
  const auto full = ServerUrl::parse("HTTPS://me:secret@[::1]:8443/a%20b?c=d", 443);
  ASSERT_TRUE(full);
  EXPECT_EQ(full->scheme, "https");
  EXPECT_TRUE(full->has_userinfo);
  EXPECT_EQ(full->server, (HostPort{"::1", 8443}));
  EXPECT_EQ(full->target, "/a%20b?c=d");

  const auto bare = ServerUrl::parse("tcp://engine", 2375);
  ASSERT_TRUE(bare);
  EXPECT_FALSE(bare->has_userinfo);
  EXPECT_EQ(bare->server, (HostPort{"engine", 2375}));
  EXPECT_EQ(bare->target, "");
}

TEST(ServerUrl, ReadsANameThatBeginsWithAnAddress) {
  const HostPort expected{"127.0.0.1.example", 6443};
  EXPECT_EQ(HostPort::parse("127.0.0.1.example:6443"), expected);
  for (const char* text :
       {"https://127.0.0.1.example:6443/a@1", "https://1@127.0.0.1.example:6443"})
    EXPECT_EQ(ServerUrl::parse(text, 443).value_or(ServerUrl()).server, expected) << text;
}

TEST(ServerUrl, RefusesOtherText) {
  for (const char* bad : {"engine:80", "tcp://", "tcp://:80", "tcp://a:99999", "tcp://a:port",
                          "tcp://a:80x", "tcp://[::1]x", "tcp://a/\r\nX: y"})
    EXPECT_FALSE(ServerUrl::parse(bad, 80)) << bad;
}

}  // namespace
}  // namespace sandhost::url
