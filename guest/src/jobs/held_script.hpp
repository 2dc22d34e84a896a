// Starts a Bash or node script's own command before its request arrives, and knows which requests
// that could affect.
//
// The interpreter first runs drivers/bash/hold.bash or drivers/node/hold.js, which sends `ready`
// and waits for `go`. It then opens the script by itself, as it does after a cold start.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/poller.hpp"
#include "files/run_files.hpp"
#include "posix/strings.hpp"
#include "processes/piped_process.hpp"
#include "processes/process_manager.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {

// An interpreter that is held just before it opens its script. Destroying this kills it.
class HeldScript {
 public:
  // Returns whether a script in `language` can be held, if it starts with `environment`.
  static bool is_possible(const protocol::Language& language, const Strings& environment);

  // `launch` is how the script would start cold. Throws std::system_error.
  HeldScript(ProcessManager& manager, LaunchSpec launch, const protocol::Language& language);
  HeldScript(const HeldScript&) = delete;
  HeldScript& operator=(const HeldScript&) = delete;
  ~HeldScript();

  // These two follow the interpreter's start. step() returns false if it has failed.
  void watch(Poller& poller) const;
  bool step(const Poller& poller);
  bool is_ready() const { return !hook_; }

  // Returns whether the interpreter would run the script as a new one would. The input files must
  // be in the workspace, and the script must not be there yet.
  bool can_serve(const protocol::Run& run) const;
  // Gives up the interpreter, which is still waiting for `go`.
  std::unique_ptr<PipedProcess> release() { return std::move(process_); }

 private:
  bool workspace_has(const std::string& name) const;

  std::string language_;
  std::string workspace_;
  // The file that holds the interpreter. It is removed once it has been read.
  std::optional<ScratchFile> hook_;
  std::unique_ptr<PipedProcess> process_;
};

}  // namespace sandhost::guest
