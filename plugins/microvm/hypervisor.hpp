// Starts VMs, by booting them or by cloning a snapshot, and keeps the snapshots.
#pragma once

#include <sandhost/plugin.hpp>

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/confinement/client/sandbox_launcher.hpp"
#include "common/deadline.hpp"
#include "microvm/disk.hpp"
#include "microvm/image.hpp"
#include "microvm/options.hpp"
#include "microvm/qemu.hpp"
#include "microvm/snapshot.hpp"
#include "microvm/spare_qemu.hpp"
#include "microvm/virtual_machine.hpp"

namespace sandhost::bundled::microvm {

// The arguments and environment with which the guest loads a template's modules, before the
// snapshot is taken. Both are empty for a sandbox that has no template.
struct TemplateCommand {
  Strings arguments;
  Strings environment;
};

// Starts the VMs of one image. It is thread-safe.
class Hypervisor {
 public:
  // `options` and `services` must outlive the hypervisor, and `services` must outlive its VMs too.
  // Throws Error if QEMU, the image or KVM is not usable.
  Hypervisor(const MicrovmOptions& options, const sandhost_services& services,
             const Deadline& deadline);

  // Reports the isolation, how each limit is enforced, and the memory budget.
  void describe(plugin::Report& report);

  // Starts a VM, and returns it with its guest's stream. The first call for each command and size
  // of VM makes a snapshot, unless one is stored or snapshots are off. Throws on failure.
  plugin::Started start(const TemplateCommand& command, const sandhost_sandbox_spec& spec,
                        const Deadline& deadline);

 private:
  // Holds a snapshot, and the lock that lets one call make it while the others wait.
  struct SnapshotSlot {
    std::mutex mutex;
    std::shared_ptr<VmSnapshot> snapshot;
    // True while a snapshot that was loaded from disk has yet to restore successfully.
    std::atomic<bool> is_unverified = false;
    Clock::time_point last_used;
    SpareQemu spare;
  };
  struct VmRequest {
    const TemplateCommand& command;
    const sandhost_sandbox_spec& spec;
    VmShape shape;
  };

  void log(int32_t level, const std::string& message) const;
  // Returns the launcher that confines QEMU, and replaces it first if its helper has died.
  std::shared_ptr<confinement::SandboxLauncher> launcher();
  bool has_cpu_cgroup();
  void verify_kvm(const Deadline& deadline);
  void run_test_vm(const Deadline& deadline);
  VmShape shape_for(const sandhost_sandbox_spec& spec);
  // Starts QEMU with the image's root, a new disk if the VM has one, and `files` from kRamFd on.
  std::unique_ptr<VirtualMachine> launch(const VmRequest& request, StartMode mode,
                                         std::vector<int> files, const Deadline& deadline);
  // Boots a VM whose memory is the file `ram`, or anonymous memory if `ram` is empty.
  std::unique_ptr<VirtualMachine> boot(const VmRequest& request, const Fd& ram,
                                       const Deadline& deadline);
  std::string initramfs(const VmRequest& request) const;
  std::string snapshot_path(const VmRequest& request) const;
  std::shared_ptr<SnapshotSlot> slot_for(const std::string& path);
  std::shared_ptr<VmSnapshot> take_snapshot(const VmRequest& request, const Deadline& deadline);
  // Takes a snapshot, and stores it at `path` if it can.
  std::shared_ptr<VmSnapshot> make_snapshot(const VmRequest& request, const std::string& path,
                                            const Deadline& deadline);
  // Returns the slot's spare QEMU if it suits the request, or else null.
  std::unique_ptr<VirtualMachine> take_spare(const VmRequest& request, SnapshotSlot& slot,
                                             const std::shared_ptr<const Fd>& ram);
  // Restores a VM in `spare`, or in a new QEMU if that is null or has died.
  plugin::Started restore(const VmRequest& request, const VmSnapshot& snapshot, const Fd& ram,
                          std::unique_ptr<VirtualMachine> spare, const Deadline& deadline);
  plugin::Started clone(const VmRequest& request, const Deadline& deadline);

  const MicrovmOptions& options_;
  const sandhost_services& services_;
  VmImage image_;
  const Platform& platform_;
  std::string qemu_;
  std::optional<DiskMaker> disks_;
  // These members hold the content of the two executables that go into each initramfs.
  std::string init_;
  std::string guest_;
  // A digest of everything that all snapshots depend on.
  std::string fingerprint_;
  confinement::LauncherOptions launcher_options_;
  std::atomic<uint64_t> spares_launched_ = 0;
  // The mutex guards the two members below it. The slots come last, because their spares are
  // launched on threads that use the other members.
  std::mutex mutex_;
  std::shared_ptr<confinement::SandboxLauncher> launcher_;
  std::map<std::string, std::shared_ptr<SnapshotSlot>> slots_;
};

}  // namespace sandhost::bundled::microvm
