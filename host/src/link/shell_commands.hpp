// Writes the command lines of SANDHOST_EXTENSION_EXEC, and reads their output. Nothing here runs a
// command, and no output is trusted.
#pragma once

#include <sandhost/action.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "posix/strings.hpp"
#include "protocol/relay.hpp"

namespace sandhost::detail {

// The most that the host uploads at once, and the most output that it keeps from one command.
inline constexpr size_t kMaxUploadBytes = size_t{1} << 20;
inline constexpr size_t kMaxCommandOutputBytes = size_t{4} << 20;

// What an engine allows, from sandhost_exec_terms.
struct EngineTerms {
  bool is_one_at_a_time = false;
  bool kills_background = false;
  size_t max_command_bytes = 16384;
  size_t max_output_bytes = size_t{1} << 20;
  Duration max_command_time{30'000};
  std::string folder = "/var/tmp";
  Strings guest_flags{};
};

// A command for one request, and the file that must be uploaded before it, if there is one.
struct RelayCommand {
  std::string line;
  std::string upload{};
};

// The commands for one sandbox. Each may run any number of times.
class ShellCommands {
 public:
  // Throws Error if no command could keep to `terms`.
  explicit ShellCommands(EngineTerms terms);

  const EngineTerms& terms() const { return terms_; }
  const std::string& key() const { return key_; }
  // These return where the guest's program and RelayCommand::upload are to be uploaded.
  std::string guest_upload_path() const { return folder_ + "/upload"; }
  std::string request_path() const { return folder_ + "/request"; }

  // Returns the command that makes the host's folder. read_machine() reads its output.
  std::string prepare() const;
  // Returns the command that starts the guest. It ends when the guest is ready or, if the engine
  // kills background processes, when the guest ends. It does nothing the second time.
  std::string start() const;
  // With `starts_guest`, the command does what start() does first.
  RelayCommand relay(const protocol::RelayRequest& request, bool starts_guest) const;
  // Returns how many bytes of the stream a request can have and still need no upload.
  size_t inline_room(bool starts_guest) const;
  // Returns the command that makes the guest exit, which ends every other command.
  std::string hang_up() const;

 private:
  std::string relay_line(std::string_view argument, bool starts_guest) const;

  EngineTerms terms_;
  std::string folder_;
  std::string key_;
};

// Returns what `uname -m` said in the output of prepare(), or an empty string if that failed.
std::string read_machine(std::string_view output);

// What a command from relay() has printed.
struct RelayOutput {
  // This is empty unless the output holds a whole reply.
  std::optional<protocol::RelayReply> reply;
  // If the output holds only a part of one, this is its length, and otherwise zero.
  size_t cut_at = 0;
  // The start of whatever came before the reply, such as a shell's error.
  std::string other_text;
};
RelayOutput read_relay_output(std::string_view output);

// Returns how many bytes of the stream fit in a reply that may print `output_bytes`.
size_t reply_room(size_t output_bytes);

}  // namespace sandhost::detail
