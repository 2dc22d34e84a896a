#include "plugin/guest_installer.hpp"

#include <poll.h>
#include <sys/utsname.h>

#include <fmt/core.h>

#include "base/error_text.hpp"
#include "base/install_paths.hpp"
#include "link/greeting.hpp"
#include "posix/files.hpp"

namespace sandhost::detail {
namespace {

constexpr int kInstallTries = 7;
constexpr int kFirstInstallPauseMs = 50;

// Calls `step` until it succeeds. Each try has half of the time that is left, so that one that
// hangs is not the last.
void retry_install_step(const char* what, CallDeadline deadline, const auto& step) {
  for (int tries = 1, pause_ms = kFirstInstallPauseMs;; ++tries, pause_ms *= 2) {
    const auto now = Clock::now();
    try {
      return step(CallDeadline{now + ((deadline.time - now) / 2), deadline.cancel_fd});
    } catch (const Error& error) {
      pollfd cancelled{deadline.cancel_fd, POLLIN, 0};
      if (error.code() == ErrorCode::unavailable && tries < kInstallTries &&
          Clock::now() + Duration(pause_ms) < deadline.time &&
          ::poll(&cancelled, 1, pause_ms) == 0) {
        continue;
      }
      throw Error(error.code() == ErrorCode::sandbox_lost ? ErrorCode::unavailable : error.code(),
                  fmt::format("cannot {}: {}", what, error.what()));
    }
  }
}

std::string read_guest_for(const std::string& machine) {
  utsname own{};
  ::uname(&own);
  std::string path = guest_program();
  if (machine != "x86_64" && machine != "aarch64") {
    throw Error(ErrorCode::misconfigured, "the sandbox's CPU architecture is " + quote(machine) +
                                              ", and code can run only on x86_64 and aarch64");
  }
  if (machine != own.machine) path += machine == "x86_64" ? "-amd64" : "-arm64";
  std::string content = read_file(path);
  if (content.empty()) {
    throw Error(ErrorCode::misconfigured,
                fmt::format("cannot read {}, the guest for {}; install a sandhost package, which "
                            "has it",
                            path, machine));
  }
  return content;
}

}  // namespace

void install_guest(SandboxHandle& sandbox, const ShellCommands& commands, CallDeadline deadline) {
  std::string machine;
  retry_install_step("make a folder in the sandbox", deadline, [&](CallDeadline due) {
    const std::string output = sandbox.exec(commands.prepare(), due);
    machine = read_machine(output);
    if (!machine.empty()) return;
    throw Error(ErrorCode::unavailable,
                with_engine_message("the plugin's `folder` must be writable, and its `exec` must "
                                    "return the output of a shell. The command failed",
                                    output));
  });
  const std::string guest = read_guest_for(machine);
  retry_install_step("upload the guest", deadline, [&](CallDeadline due) {
    sandbox.upload(commands.guest_upload_path(), guest, due);
  });
}

}  // namespace sandhost::detail
