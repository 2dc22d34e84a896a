// Gives a link its streams on a backend with SANDHOST_EXTENSION_EXEC.
//
// The link gets an ordinary socket, and the relay carries that socket's bytes in commands. A
// command waits in the sandbox until the guest has something to say, so an idle sandbox costs few
// of them. When commands keep failing, the socket ends, and the link resumes as it does on any
// other engine.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "link/shell_commands.hpp"
#include "plugin/async_plugin.hpp"

namespace sandhost::detail {

// Holds what outlasts one stream. Make it with make_shared, and use it only on the loop.
class CommandRelay : public std::enable_shared_from_this<CommandRelay> {
 public:
  CommandRelay(std::shared_ptr<AsyncPlugin> plugin, std::shared_ptr<SandboxHandle> sandbox,
               std::shared_ptr<const ShellCommands> commands);

  // Returns a stream, which is served until it is closed. The first one starts the guest, and each
  // later one expects a ResumeRequest. Throws Error with ErrorCode::sandbox_lost if the sandbox is
  // known to have ended.
  Fd open_stream();

 private:
  class Stream;

  static Task<> serve(std::shared_ptr<CommandRelay> relay, Fd socket, uint64_t number);
  // Runs the command that holds the guest, unless it is running.
  void hold_guest();

  const std::shared_ptr<AsyncPlugin> plugin_;
  const std::shared_ptr<SandboxHandle> sandbox_;
  const std::shared_ptr<const ShellCommands> commands_;
  const BlockingLane lane_;
  uint64_t streams_ = 0;
  // This is set if the engine kills background processes.
  std::optional<BlockingCall<std::string>> holder_;
  // The first thing that a command said while the guest was being started.
  std::string start_output_;
  // How many commands the guest has answered.
  uint64_t replies_ = 0;
  // Why the sandbox has ended, or an empty string.
  std::string ending_;
  // The most bytes of the stream that one command takes each way. Both shrink when commands fail.
  size_t input_room_;
  size_t output_room_;
  unsigned full_replies_ = 0;
  bool was_cut_ = false;
};

}  // namespace sandhost::detail
