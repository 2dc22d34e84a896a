#pragma once

#include <map>

#include "microvm/image.hpp"
#include "microvm/machine.hpp"
#include "microvm/qemu.hpp"
#include "microvm/snapshot.hpp"

namespace sandhost::bundled::microvm {

struct Settings {
  Settings(const sandhost_services& host, const sandhost_backend_config& config);
  void log(int32_t level, const std::string& message) const {
    services.log(&services, level, plugin::text(message));
  }

  const sandhost_services& services;
  std::string image;
  std::string cache;
  std::string qemu;
  std::string kernel_arguments;
  bool uses_kvm;
  bool uses_snapshots;
  std::string guest;
  std::string plugin_folder;
};

// What the guest does before a snapshot is taken. Empty: nothing.
struct Preparation {
  Strings arguments;
  Strings environment;
};

// Starts VMs of one image. Thread-safe.
class Hypervisor {
 public:
  // Throws Error if QEMU, the image or KVM is not usable.
  Hypervisor(const Settings& settings, const Deadline& deadline);

  void describe(plugin::Report& report);
  plugin::Started start(const Preparation& preparation, const sandhost_sandbox_spec& spec,
                        const Deadline& deadline);

 private:
  // A snapshot, and the lock that lets one call make it while the others wait.
  struct Slot {
    std::mutex mutex;
    std::shared_ptr<Snapshot> snapshot;
    // It came from disk, and has yet to give a clone.
    std::atomic<bool> is_unproven = false;
    Clock::time_point last_used;
  };
  struct Order {
    const Preparation& preparation;
    const sandhost_sandbox_spec& spec;
    Shape shape;
  };

  std::shared_ptr<local::Site> site();
  void prove_kvm(const Deadline& deadline);
  Shape shape_for(const sandhost_sandbox_spec& spec);
  std::unique_ptr<Machine> launch(const Order& order, Start start, const std::vector<int>& files);
  // Without `ram`, it has its own.
  std::unique_ptr<Machine> boot(const Order& order, const Fd& ram, const Deadline& deadline);
  std::string initramfs(const Preparation& preparation) const;
  std::string snapshot_path(const Order& order) const;
  std::shared_ptr<Slot> slot_for(const std::string& path);
  std::shared_ptr<Snapshot> make_snapshot(const Order& order, const std::string& path,
                                          const Deadline& deadline);
  plugin::Started clone(const Order& order, const Deadline& deadline);

  const Settings& settings_;
  std::string qemu_;
  Image image_;
  std::string init_;
  std::string guest_;
  // All that every snapshot depends on.
  std::string fingerprint_;
  local::Settings confinement_;
  std::mutex mutex_;
  std::shared_ptr<local::Site> site_;
  std::map<std::string, std::shared_ptr<Slot>> slots_;
};

}  // namespace sandhost::bundled::microvm
