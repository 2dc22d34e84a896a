// One run of a backend's `start` command, with the guest behind its standard input and output.
#pragma once

#include <sandhost/plugin.hpp>

#include <optional>
#include <string>

#include "common/child_process.hpp"
#include "common/deadline.hpp"
#include "options.hpp"

namespace sandhost::bundled::command {

class CommandSandbox : public plugin::Sandbox {
 public:
  // Starts the command. Throws plugin::Error if there is no such program.
  explicit CommandSandbox(const CommandOptions& options);
  // Closes the stream if it is still here, and waits for the command, which it kills if need be.
  ~CommandSandbox() override;

  // Waits for the guest's line of findings. Throws plugin::Error, with what the command has said,
  // if that does not come.
  std::string read_findings(const Deadline& deadline);
  // Sends the guest its flags, and gives up the stream.
  Fd release_stream(std::string_view answer);
  void destroy(const sandhost_call& call) override;

 private:
  [[noreturn]] void fail_to_start(sandhost_code code, const std::string& what,
                                  const std::string& output) const;

  Fd stream_;
  // The command's standard error is kept out of the stream, since ssh may write there at any time.
  Fd errors_;
  std::optional<ChildProcess> child_;
};

}  // namespace sandhost::bundled::command
