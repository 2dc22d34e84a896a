#pragma once

#include "common/confinement/client/site.hpp"
#include "common/deadline.hpp"
#include "common/json.hpp"

namespace sandhost::bundled::microvm {

// For starting or ending a process, which takes a moment and must not be cut short.
inline sandhost_call uninterrupted_call() {
  return {.size = sizeof(sandhost_call), .cancel_fd = -1, .timeout_ms = 30'000};
}

// One confined QEMU. Letting go of it ends it.
class Machine : public plugin::Sandbox {
 public:
  // `files` are QEMU's fds from root_fd on. `outer` limits QEMU itself.
  Machine(local::Site& site, const Strings& command, const std::vector<int>& files,
          const sandhost_sandbox_spec& outer, const sandhost_services& services);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() override;

  // These throw Error, with the last that QEMU and the console said.
  void await_boot(const Deadline& deadline);
  // The state of its devices. Its RAM is in its file, so it must never run again.
  std::string save(const Deadline& deadline);
  void restore(std::string_view devices, const Deadline& deadline);
  // Gives it fresh randomness, its limits and the time, and returns the guest's stream.
  Fd wake(const sandhost_sandbox_spec& spec, const Deadline& deadline);

  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override;
  void destroy(const sandhost_call& call) override;

 private:
  // Gives QEMU `input`, or returns the state that it writes.
  std::string migrate(const std::string& command, std::string_view input, const Deadline& deadline);
  // `monitor_text_` must hold a whole line.
  Json next_answer();
  std::string receive(const Fd& from, const Deadline& deadline);
  void expect(char message, const Deadline& deadline);
  void read_console();
  [[noreturn]] void fail_because(const std::string& why);

  const sandhost_services& services_;
  std::unique_ptr<plugin::Sandbox> process_;
  Fd console_;
  Fd monitor_;
  Fd stream_;
  Fd control_;
  std::string console_text_;
  std::string monitor_text_;
};

}  // namespace sandhost::bundled::microvm
