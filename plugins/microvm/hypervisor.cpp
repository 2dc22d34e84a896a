#include "microvm/hypervisor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sandhost/guest.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <system_error>
#include <tuple>
#include <utility>

#include "common/archive.hpp"
#include "common/confinement/client/host_environment.hpp"
#include "common/confinement/client/programs.hpp"
#include "common/container.hpp"
#include "common/guests.hpp"
#include "microvm/init/control.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20;
// The VM's kernel needs this much memory, and also a 64th of the RAM for its table of pages.
constexpr uint64_t kKernelBytes = 96 * kMiB;
constexpr uint64_t kQemuBytes = 64 * kMiB;
// This limit leaves room for an emulator's translated code.
constexpr uint64_t kMaxQemuBytes = 512 * kMiB;
constexpr uint32_t kMaxQemuThreads = 128;
// Under KVM a boot and a restore take a small part of this.
constexpr auto kKvmBootTimeout = 10s;
constexpr size_t kSnapshotsInMemory = 4;
constexpr const char* kKvm = "/dev/kvm";
constexpr const char* kWithoutKvm = ". `accel: tcg` runs without KVM, but is no security boundary";

[[noreturn]] void misconfigured(const std::string& why) {
  throw Error(SANDHOST_MISCONFIGURED, why);
}

// Throws Error if the image needs emulation and the options do not ask for it.
const Platform& choose_platform(const MicrovmOptions& options, const VmImage& image) {
  if (options.uses_kvm && image.architecture != kArchitecture) {
    misconfigured("the image '" + options.image + "' is for " + image.architecture +
                  ", and KVM runs only this machine's " + std::string(kArchitecture) +
                  "; build it again on this machine" + kWithoutKvm);
  }
  return Platform::of(image.architecture);
}

std::string find_qemu(const MicrovmOptions& options, const Platform& platform) {
  const std::string name = options.qemu.empty() ? platform.program : options.qemu;
  std::string path = confinement::find_program(name, false);
  if (path.empty()) {
    misconfigured("there is no " + name +
                  "; install QEMU (on Debian or Ubuntu: sudo apt-get install " + platform.package +
                  "), or set the option `qemu`");
  }
  return path;
}

// Returns the content of the image's architecture's build of the program at `path`.
std::string executable_for(const MicrovmOptions& options, const VmImage& image,
                           const std::string& path) {
  return Guests(path)
      .for_architecture(image.architecture, "the image '" + options.image + "'")
      .content;
}

// Returns the group that QEMU must keep to open /dev/kvm once it has dropped root, or zero if it
// needs none. Throws Error if QEMU could not open the device.
unsigned kvm_group() {
  struct stat status{};
  if (::stat(kKvm, &status) < 0)
    misconfigured(
        "there is no /dev/kvm; turn on virtualization, or nested virtualization in a cloud" +
        std::string(kWithoutKvm));
  if (::geteuid() != 0 && ::access(kKvm, R_OK | W_OK) < 0)
    misconfigured("this user cannot open /dev/kvm; join the group `kvm`" +
                  std::string(kWithoutKvm));
  if (::geteuid() != 0 || (status.st_mode & 06) == 06) return 0;
  if ((status.st_mode & 060) == 060 && status.st_gid != 0) return status.st_gid;
  misconfigured(
      "QEMU never runs as root, and only root can open /dev/kvm; give it the group `kvm` and mode "
      "660" +
      std::string(kWithoutKvm));
}

// Rounds a memory limit up to one of four steps in each doubling, so that few limits need a
// snapshot of their own.
uint64_t round_limit(uint64_t limit) {
  const uint64_t step = std::max(std::bit_floor(limit) / 4, 128 * kMiB);
  return (limit + step - 1) / step * step;
}

// Returns the RAM of a VM for a memory limit.
uint64_t ram_for(uint64_t limit) {
  const uint64_t rounded = round_limit(limit);
  return rounded + (rounded / 32) + kKernelBytes;
}

uint64_t host_memory_bytes() {
  uint64_t bytes = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize();
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (const uint64_t limit = to_number(read_file(path))) bytes = std::min(bytes, limit);
  }
  return bytes;
}

std::string join_with_nuls(const Strings& words) {
  std::string bytes;
  for (const std::string& word : words) bytes.append(word) += '\0';
  return bytes;
}

}  // namespace

Hypervisor::Hypervisor(const MicrovmOptions& options, const sandhost_services& services,
                       const Deadline& deadline)
    : options_(options),
      services_(services),
      image_(options.cache, options.image),
      platform_(choose_platform(options, image_)),
      qemu_(find_qemu(options, platform_)),
      init_(executable_for(options, image_, options.plugin_folder + "/sandhost-vm-init")),
      guest_(executable_for(options, image_, options.guest)),
      fingerprint_(text::digest(init_ + guest_ + image_.stamp +
                                stamp_of(Fd(::open(qemu_.c_str(), O_PATH | O_CLOEXEC))) +
                                describe_host())),
      launcher_options_{.plugin_folder = options.plugin_folder,
                        .guest = options.guest,
                        .group = options.uses_kvm ? kvm_group() : 0} {
  if (options.is_on_disk) disks_.emplace(options.storage_folder);
  launcher();
  if (options.uses_kvm) verify_kvm(deadline);
}

void Hypervisor::log(int32_t level, const std::string& message) const {
  services_.log(&services_, level, plugin::text(message));
}

std::shared_ptr<confinement::SandboxLauncher> Hypervisor::launcher() {
  const std::scoped_lock lock(mutex_);
  if (launcher_ && !launcher_->is_gone()) return launcher_;
  const auto plan_mounts = [this](confinement::MountPlan& plan) {
    plan.add_program(qemu_);
    plan.add_if_present("/etc/ld.so.cache", confinement::RootEntry::Kind::copy);
    if (options_.uses_kvm) plan.add_if_present(kKvm);
  };
  try {
    auto made = std::make_shared<confinement::SandboxLauncher>(launcher_options_,
                                                               uncancellable_call(), plan_mounts);
    if (launcher_) made->require_cgroups_of(*launcher_);
    launcher_ = std::move(made);
  } catch (const confinement::NamespacesDenied& why) {
    misconfigured("QEMU is confined by user namespaces, which are denied (" +
                  std::string(why.what()) + "). " +
                  confinement::namespaces_advice(options_.plugin_folder));
  }
  return launcher_;
}

bool Hypervisor::has_cpu_cgroup() {
  return launcher()->cgroups().limits() & SANDHOST_LIMIT_CPUS;
}

// Boots a VM and, if snapshots are on, saves and restores it.
void Hypervisor::run_test_vm(const Deadline& deadline) {
  const TemplateCommand command;
  const sandhost_sandbox_spec spec{.id = plugin::text("proof"),
                                   .memory_bytes = 128 * kMiB,
                                   .disk_bytes = 16 * kMiB,
                                   .millicpus = 1000};
  const VmRequest request{command, spec, shape_for(spec)};
  if (!options_.uses_snapshots) {
    boot(request, Fd(), deadline);
    return;
  }
  const std::shared_ptr<VmSnapshot> snapshot = take_snapshot(request, deadline);
  restore(request, *snapshot, *snapshot->ram(), nullptr, deadline);
}

// /dev/kvm can open and still fail to run a kernel, or to restore one. A file in the cache records
// a success until this machine restarts.
void Hypervisor::verify_kvm(const Deadline& deadline) {
  const std::string path = options_.cache + "/kvm-works";
  const std::string proof = read_file("/proc/sys/kernel/random/boot_id") + fingerprint_ +
                            (options_.uses_snapshots ? " restores" : " boots");
  if (read_file(path) == proof) return;
  try {
    run_test_vm(deadline.at_most(kKvmBootTimeout));
  } catch (const Error& error) {
    // This wait throws if it was the caller's own deadline that passed.
    deadline.sleep(0s);
    const bool hung = error.code() == SANDHOST_INTERRUPTED;
    misconfigured("/dev/kvm opens, but does not work: " +
                  std::string(hung ? "a test VM did not start within 10s" : error.what()) +
                  kWithoutKvm);
  }
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  std::ignore = ::write(file.get(), proof.data(), proof.size());
}

void Hypervisor::describe(plugin::Report& report) {
  report.isolation(options_.uses_kvm ? "microvm" : "microvm-tcg");
  claim_container_abilities(report);
  for (const char* ability :
       {SANDHOST_ABILITY_HIDDEN_GUEST, SANDHOST_ABILITY_HOST_CPUS, SANDHOST_ABILITY_OWN_SIZE,
        SANDHOST_ABILITY_OWN_SIZE_FILES, SANDHOST_ABILITY_MNT_DATA}) {
    report.ability(ability);
  }
  report.enforces("memory", "a cgroup in the VM, within the VM's own RAM");
  report.enforces("cpus", has_cpu_cgroup() ? "the VM's CPUs, and QEMU's cgroup for a fraction"
                                           : "the VM's CPUs");
  report.enforces("processes", "a cgroup in the VM");
  report.enforces("disk", disks_ ? "the size of the VM's disk" : "the size of a tmpfs in the VM");
  if (disks_) report.note("files are kept on disk, in " + disks_->folder());
  report.memory_budget(host_memory_bytes() * 4 / 5 / kMiB * kMiB, kKernelBytes + kQemuBytes);
  report.note("QEMU is " + qemu_);
  report.note("the image is " + options_.image + " (" + image_.summary + "), for " +
              image_.architecture);
  if (!options_.uses_kvm)
    report.note("software emulation is no security boundary; only QEMU's own confinement holds");
}

VmShape Hypervisor::shape_for(const sandhost_sandbox_spec& spec) {
  const bool is_required = spec.required_limits & SANDHOST_LIMIT_CPUS;
  if (is_required && spec.millicpus % 1000 != 0 && !has_cpu_cgroup()) {
    throw Error(SANDHOST_REFUSED,
                "the limit `cpus` can be a fraction only with a cpu cgroup, and this user has "
                "none; give a whole number");
  }
  // Emulating several CPUs makes each one slower, so an emulated VM gets them only on request.
  const unsigned wanted = options_.uses_kvm || is_required ? (spec.millicpus + 999) / 1000 : 1;
  return {platform_, options_.uses_kvm, ram_for(spec.memory_bytes),
          std::clamp(wanted, 1U, confinement::available_cpus()), disks_.has_value()};
}

std::unique_ptr<VirtualMachine> Hypervisor::launch(const VmRequest& request, StartMode mode,
                                                   std::vector<int> files,
                                                   const Deadline& deadline) {
  Fd disk;
  if (disks_) {
    disk = mode == StartMode::boot_to_save ? DiskMaker::make_placeholder()
                                           : disks_->make(request.spec.disk_bytes, deadline);
  }
  files.insert(files.begin(), {image_.root.get(), (disk ? disk : image_.root).get()});
  // A page that a clone is the first to write is charged twice: in the template, and as its copy.
  const sandhost_sandbox_spec qemu_limits{
      .id = request.spec.id,
      .memory_bytes = (2 * request.shape.ram_bytes) + kMaxQemuBytes,
      .disk_bytes = kMiB,
      .millicpus = request.spec.millicpus % 1000 && mode != StartMode::boot_to_save
                       ? request.spec.millicpus
                       : 0,
      .processes = kMaxQemuThreads + request.shape.cpus};
  return std::make_unique<VirtualMachine>(
      *launcher(), qemu_command(qemu_, request.shape, mode, options_.kernel_arguments), files,
      qemu_limits, services_);
}

// The kernel unpacks one archive after another, so sandhost's own files are appended here and the
// image does not depend on sandhost's version.
std::string Hypervisor::initramfs(const VmRequest& request) const {
  const TemplateCommand& command = request.command;
  // No clone of this VM has a higher memory limit than the rounded one.
  sandhost_sandbox_spec likely = request.spec;
  likely.memory_bytes = round_limit(likely.memory_bytes);
  const auto limits = std::bit_cast<std::array<char, sizeof(VmLimits)>>(limits_in_vm(likely));
  plugin::GuestCommand guest(kGuestInContainer);
  if (!options_.uses_kvm) guest.emulated();
  guest.seal().cgroup(kSandboxCgroup).pause(kPauseFd).template_arguments(command.arguments);
  // A later variable overrides an earlier one of the same name in the guest.
  const std::string environment = join_with_nuls(image_.environment) +
                                  join_with_nuls({"HOME=/tmp", "TMPDIR=/tmp", "USER=sandbox"}) +
                                  join_with_nuls(command.environment);
  return content_of(image_.initramfs) +
         make_archive("newc", {{"init", S_IFREG | 0555, init_},
                               {"sandhost", S_IFDIR | 0555, {}},
                               {"sandhost/" + std::string(kGuestName), S_IFREG | 0555, guest_},
                               {kArgumentsFile, S_IFREG | 0400, join_with_nuls(guest.arguments())},
                               {kEnvironmentFile, S_IFREG | 0400, environment},
                               {kLikelyLimitsFile, S_IFREG | 0400,
                                std::string(limits.begin(), limits.end())}});
}

std::unique_ptr<VirtualMachine> Hypervisor::boot(const VmRequest& request, const Fd& ram,
                                                 const Deadline& deadline) {
  // QEMU gets copies, because it reopens these files by name and may have no right to the
  // originals.
  const Fd kernel = make_memory_file("kernel", content_of(image_.kernel));
  const Fd archive = make_memory_file("initramfs", initramfs(request));
  auto machine = launch(request, ram ? StartMode::boot_to_save : StartMode::boot,
                        {(ram ? ram : kernel).get(), kernel.get(), archive.get()}, deadline);
  machine->await_boot(deadline);
  return machine;
}

std::string Hypervisor::snapshot_path(const VmRequest& request) const {
  const std::string key = fingerprint_ +
                          join_with_nuls(qemu_command(qemu_, request.shape, StartMode::boot_to_save,
                                                      options_.kernel_arguments)) +
                          '\0' + join_with_nuls(request.command.arguments) + '\0' +
                          join_with_nuls(request.command.environment);
  return options_.cache + "/snapshots/" + image_.id + "-" + text::digest(key).substr(0, 32);
}

std::shared_ptr<Hypervisor::SnapshotSlot> Hypervisor::slot_for(const std::string& path) {
  // A slot is destroyed outside the lock, which the launch of its spare may be waiting for.
  decltype(slots_)::node_type evicted;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<SnapshotSlot> slot =
      slots_.try_emplace(path, std::make_shared<SnapshotSlot>()).first->second;
  slot->last_used = Clock::now();
  if (slots_.size() > kSnapshotsInMemory) {
    evicted = slots_.extract(std::ranges::min_element(
        slots_, {}, [](const auto& each) { return each.second->last_used; }));
  }
  return slot;
}

std::shared_ptr<VmSnapshot> Hypervisor::take_snapshot(const VmRequest& request,
                                                      const Deadline& deadline) {
  const Fd ram = make_ram(request.shape.ram_bytes);
  const std::string devices = boot(request, ram, deadline)->save(deadline);
  return VmSnapshot::take(devices, ram, request.shape.ram_bytes);
}

std::shared_ptr<VmSnapshot> Hypervisor::make_snapshot(const VmRequest& request,
                                                      const std::string& path,
                                                      const Deadline& deadline) {
  log(SANDHOST_LOG_INFO, "booting a VM to take a snapshot of it");
  std::shared_ptr<VmSnapshot> snapshot = take_snapshot(request, deadline);
  try {
    snapshot->store(path);
    remove_old_snapshots(options_.cache + "/snapshots");
  } catch (const std::system_error& error) {
    log(SANDHOST_LOG_WARNING,
        error.what() + std::string("; the snapshot will last only as long as this process"));
  }
  return snapshot;
}

std::unique_ptr<VirtualMachine> Hypervisor::take_spare(const VmRequest& request, SnapshotSlot& slot,
                                                       const std::shared_ptr<const Fd>& ram) {
  // QEMU gets a disk and a CPU quota as it starts, and both depend on the request.
  if (request.shape.has_disk || request.spec.millicpus % 1000 != 0) return nullptr;
  return slot.spare.exchange(ram, [this, ram, shape = request.shape] {
    const std::string id = "spare-" + std::to_string(spares_launched_++);
    const sandhost_sandbox_spec spec{.id = plugin::text(id)};
    auto machine =
        launch({{}, spec, shape}, StartMode::restore, {ram->get()}, Deadline::uncancellable());
    machine->prepare_to_restore();
    return machine;
  });
}

plugin::Started Hypervisor::restore(const VmRequest& request, const VmSnapshot& snapshot,
                                    const Fd& ram, std::unique_ptr<VirtualMachine> spare,
                                    const Deadline& deadline) {
  std::unique_ptr<VirtualMachine> machine = std::move(spare);
  if (!machine || machine->has_ended())
    machine = launch(request, StartMode::restore, {ram.get()}, deadline);
  machine->restore(snapshot.devices(), deadline);
  Fd stream = machine->wake(request.spec, request.shape.has_disk, deadline);
  return {std::move(machine), std::move(stream)};
}

plugin::Started Hypervisor::clone(const VmRequest& request, const Deadline& deadline) {
  const std::string path = snapshot_path(request);
  const std::shared_ptr<SnapshotSlot> slot = slot_for(path);
  for (bool may_load = true;; may_load = false) {
    std::unique_lock lock = deadline.lock(slot->mutex);
    if (!slot->snapshot) {
      if (may_load) slot->snapshot = VmSnapshot::load(path, request.shape.ram_bytes);
      slot->is_unverified = slot->snapshot != nullptr;
      if (!slot->snapshot) slot->snapshot = make_snapshot(request, path, deadline);
    }
    const std::shared_ptr<VmSnapshot> snapshot = slot->snapshot;
    const std::shared_ptr<const Fd> ram = snapshot->ram();
    lock.unlock();
    try {
      plugin::Started started =
          restore(request, *snapshot, *ram, take_spare(request, *slot, ram), deadline);
      slot->is_unverified = false;
      return started;
    } catch (const Error& error) {
      if (error.code() != SANDHOST_UNAVAILABLE || !slot->is_unverified || !may_load) throw;
      // The stored snapshot is stale in a way that its key does not show, so a new one is made.
      log(SANDHOST_LOG_INFO, std::string("a stored snapshot does not restore: ") + error.what());
      lock = deadline.lock(slot->mutex);
      if (slot->snapshot == snapshot) slot->snapshot.reset();
    }
  }
}

plugin::Started Hypervisor::start(const TemplateCommand& command, const sandhost_sandbox_spec& spec,
                                  const Deadline& deadline) {
  const VmRequest request{command, spec, shape_for(spec)};
  if (options_.uses_snapshots) return clone(request, deadline);
  std::unique_ptr<VirtualMachine> machine = boot(request, Fd(), deadline);
  Fd stream = machine->wake(spec, request.shape.has_disk, deadline);
  return {std::move(machine), std::move(stream)};
}

}  // namespace sandhost::bundled::microvm
