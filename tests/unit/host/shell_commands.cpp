// Tests the command lines of the exec extension, and the reading of their output.
#include "link/shell_commands.hpp"

#include <gmock/gmock.h>

#include <sandhost/result.hpp>

#include <random>
#include <string>

#include "text/base64.hpp"

namespace sandhost::detail {
namespace {

std::string printed_reply(const std::string& bytes) {
  const protocol::RelayReply reply{.attempt = 7, .resume = {true, 9}, .bytes = bytes};
  return std::string(protocol::kRelayReplyStart) +
         text::encode_base64(protocol::add_checksum(protocol::encode(reply))) + "\r\n" +
         std::string(protocol::kRelayReplyEnd) + "\r\n";
}

TEST(ShellCommands, NoLineIsLongerThanTheEngineTakes) {
  for (const size_t limit : {2048, 2049, 2050, 2051, 16384}) {
    const ShellCommands commands({.max_command_bytes = limit, .guest_flags = {"--seal"}});
    for (const bool starts_guest : {false, true}) {
      for (const size_t extra : {0, 1}) {
        const protocol::RelayRequest request{
            .resume = {commands.key()},
            .bytes = std::string(commands.inline_room(starts_guest) + extra, 'x')};
        const RelayCommand command = commands.relay(request, starts_guest);
        EXPECT_LE(command.line.size(), limit);
        EXPECT_EQ(command.upload.empty(), extra == 0);
      }
    }
  }
}

TEST(ShellCommands, APluginsTextStaysOneWord) {
  const ShellCommands commands({.folder = "/a b/$(c)", .guest_flags = {"it's", ""}});
  EXPECT_THAT(commands.start(), ::testing::HasSubstr("cd '/a b/$(c)/sandhost-"));
  EXPECT_THAT(commands.start(), ::testing::HasSubstr(R"( 'it'\''s' '' )"));
}

TEST(ShellCommands, TermsThatCannotWorkAreRefused) {
  for (const EngineTerms& terms :
       {EngineTerms{.folder = "tmp"}, EngineTerms{.max_command_bytes = 2047},
        EngineTerms{.max_output_bytes = 2047}, EngineTerms{.max_command_time = Duration(999)},
        EngineTerms{.guest_flags = {std::string(20000, 'x')}}}) {
    EXPECT_THROW(ShellCommands{terms}, Error);
  }
}

TEST(ShellCommands, AReplyFitsTheOutputThatItWasSizedFor) {
  for (size_t limit = 600; limit < (1U << 20); limit += limit / 3)
    EXPECT_LE(printed_reply(std::string(reply_room(limit), 'x')).size(), limit);
}

TEST(ShellCommands, ADamagedReplyIsNeverTakenForAnother) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    const std::string bytes(random() % 200, static_cast<char>(seed));
    std::string output = "Welcome\n" + printed_reply(bytes) + "logout\n";
    ASSERT_EQ(read_relay_output(output).reply->bytes, bytes);
    ASSERT_EQ(read_relay_output(output).other_text, "Welcome");
    const size_t at = random() % output.size();
    output.replace(at, random() % 40, std::string(random() % 5, static_cast<char>(random())));
    const RelayOutput read = read_relay_output(output);
    if (read.reply) {
      ASSERT_EQ(read.reply->bytes, bytes) << seed;
    } else {
      ASSERT_EQ(read.cut_at, output.size()) << seed;
    }
  }
}

TEST(ShellCommands, NeitherAnEchoNorACutLineNamesTheMachine) {
  const std::string echo = ShellCommands({}).prepare() + "\r\n";
  EXPECT_EQ(read_machine(echo + "sandhost-machine=aarch64=\r\n"), "aarch64");
  EXPECT_EQ(read_machine("sandhost-machine=aarch64...\n"), "");
  EXPECT_EQ(read_machine(echo + "mkdir: Permission denied\r\n"), "");
}

}  // namespace
}  // namespace sandhost::detail
