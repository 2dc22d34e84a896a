// One running VM: its confined QEMU process, and the sockets to QEMU's monitor and into the VM.
#pragma once

#include <sandhost/plugin.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/confinement/client/sandbox_launcher.hpp"
#include "common/deadline.hpp"
#include "common/json.hpp"
#include "microvm/init/control.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::microvm {

// Returns a call that cannot be cancelled. It is for starting or ending a process, which takes only
// a moment and must not be left half done.
inline sandhost_call uncancellable_call() {
  return {.size = sizeof(sandhost_call),
          .cancel_fd = -1,
          .timeout_ms = Deadline::kUncancellableTime.count()};
}

// Returns the limits that a VM's kernel must enforce for a sandbox.
VmLimits limits_in_vm(const sandhost_sandbox_spec& spec);

// Owns one QEMU process, and kills it when it is destroyed. One thread at a time may use it.
//
// A new VM either boots, with await_boot(), or is restored from a snapshot. It is then either saved
// or woken. Those four methods throw Error, with the last output of QEMU and the console.
class VirtualMachine : public plugin::Sandbox {
 public:
  // Starts QEMU's `command`. It gets copies of `files` as its fds from kRootFd on, and
  // `qemu_limits` apply to its own process, as far as cgroups can enforce them. `services` must
  // outlive the VM.
  VirtualMachine(confinement::SandboxLauncher& launcher, const Strings& command,
                 const std::vector<int>& files, const sandhost_sandbox_spec& qemu_limits,
                 const sandhost_services& services);
  VirtualMachine(const VirtualMachine&) = delete;
  VirtualMachine& operator=(const VirtualMachine&) = delete;
  ~VirtualMachine() override;

  // Returns whether QEMU has exited. It may be called only before wake().
  bool has_ended() const;
  // Waits until the VM has booted and its guest has paused.
  void await_boot(const Deadline& deadline);
  // Returns the state of the VM's devices, and ends the VM, so that its RAM file cannot change
  // again.
  std::string save(const Deadline& deadline);
  // Has QEMU wait for its state, which makes a later restore() quicker.
  void prepare_to_restore();
  // Loads the state that save() returned, and starts the VM's CPUs.
  void restore(std::string_view devices, const Deadline& deadline);
  // Gives the VM fresh randomness, its limits and the time, and returns the guest's stream.
  Fd wake(const sandhost_sandbox_spec& spec, bool has_disk, const Deadline& deadline);

  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override;
  void destroy(const sandhost_call& call) override;

 private:
  void begin_migration(const std::string& command);
  // Waits for the migration, which either reads `input` or writes the state that is returned.
  std::string finish_migration(std::string_view input, const Deadline& deadline);
  // Takes one line from `monitor_text_`, which must hold a whole one.
  Json next_monitor_message();
  std::string receive(const Fd& from, const Deadline& deadline);
  void expect(char message, const Deadline& deadline);
  void read_console();
  [[noreturn]] void fail_with_console(const std::string& reason);

  const sandhost_services& services_;
  std::unique_ptr<plugin::Sandbox> process_;
  Fd console_;
  Fd monitor_;
  Fd stream_;
  Fd control_;
  Fd state_;
  std::string console_text_;
  std::string monitor_text_;
};

}  // namespace sandhost::bundled::microvm
