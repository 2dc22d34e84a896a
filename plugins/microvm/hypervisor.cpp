#include "microvm/hypervisor.hpp"

#include <fcntl.h>
#include <sched.h>

#include <bit>

#include "common/archive.hpp"
#include "common/confinement/client/programs.hpp"
#include "common/container.hpp"
#include "microvm/init/control.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::microvm {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20;
// For the VM's kernel, which also takes a 64th for its table of pages.
constexpr uint64_t kKernelBytes = 96 * kMiB;
constexpr uint64_t kQemuBytes = 64 * kMiB;
// With room for an emulator's translated code.
constexpr uint64_t kMostQemuBytes = 512 * kMiB;
constexpr uint32_t kMostQemuThreads = 128;
// Under KVM a boot takes a small part of this.
constexpr auto kKvmBootTimeout = 10s;
constexpr size_t kSnapshotsInMemory = 4;
constexpr const char* kKvm = "/dev/kvm";
constexpr const char* kWithoutKvm = ". `accel: tcg` runs without KVM, but is no security boundary";

[[noreturn]] void misconfigured(const std::string& why) {
  throw Error(SANDHOST_MISCONFIGURED, why);
}

std::string find_qemu(const std::string& name) {
  if (kArchitecture != "amd64")
    misconfigured("microVMs are for x86-64 alone, and this machine is " +
                  std::string(kArchitecture));
  std::string path = local::find_program(name, false);
  if (path.empty())
    misconfigured("there is no " + name +
                  "; install QEMU (on Debian or Ubuntu: sudo apt-get install qemu-system-x86), or "
                  "set the option `qemu`");
  return path;
}

// The group that lets QEMU open the device, which it needs when it runs as a stranger.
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

// Four steps to each doubling, so that few limits need a snapshot of their own.
uint64_t ram_for(uint64_t limit) {
  const uint64_t step = std::max(std::bit_floor(limit) / 4, 128 * kMiB);
  const uint64_t rounded = (limit + step - 1) / step * step;
  return rounded + (rounded / 32) + kKernelBytes;
}

uint64_t memory_of_this_machine() {
  uint64_t bytes = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize();
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (const uint64_t limit = std::strtoull(read_file(path).c_str(), nullptr, 10))
      bytes = std::min(bytes, limit);
  }
  return bytes;
}

std::string joined(const Strings& words) {
  std::string bytes;
  for (const std::string& word : words) bytes.append(word) += '\0';
  return bytes;
}

}  // namespace

Settings::Settings(const sandhost_services& host, const sandhost_backend_config& config)
    : services(host), guest(config.guest_path.data), plugin_folder(config.plugin_folder.data) {
  const Json options = parse_json(plugin::view(config.options_json));
  image = options.value("image", "default");
  cache = options.value("cache", Image::usual_cache());
  qemu = options.value("qemu", "qemu-system-x86_64");
  kernel_arguments = options.value("kernel_arguments", "");
  uses_kvm = options.value("accel", "kvm") == "kvm";
  uses_snapshots = options.value("snapshots", true);
}

Hypervisor::Hypervisor(const Settings& settings, const Deadline& deadline)
    : settings_(settings),
      qemu_(find_qemu(settings.qemu)),
      image_(settings.cache, settings.image),
      init_(GuestBinary(settings.plugin_folder + "/sandhost-vm-init").content),
      guest_(GuestBinary(settings.guest).content),
      fingerprint_(text::digest(init_ + guest_ + image_.stamp +
                                stamp_of(Fd(::open(qemu_.c_str(), O_PATH | O_CLOEXEC))) +
                                describe_host())),
      confinement_{
          .programs = {qemu_}, .guest = settings.guest, .plugin_folder = settings.plugin_folder} {
  if (settings.uses_kvm) {
    confinement_.devices = {kKvm};
    confinement_.group = kvm_group();
  }
  site();
  if (settings.uses_kvm) prove_kvm(deadline);
}

std::shared_ptr<local::Site> Hypervisor::site() {
  const std::scoped_lock lock(mutex_);
  try {
    if (!site_ || site_->is_gone())
      site_ = std::make_shared<local::Site>(confinement_, true, 0, uninterrupted_call());
  } catch (const local::NoNamespaces& why) {
    misconfigured("QEMU is confined by user namespaces, which are denied (" +
                  std::string(why.what()) + "). " + std::string(local::kNamespacesCure));
  }
  return site_;
}

// /dev/kvm can open and still not run a kernel. The proof stands until this machine restarts.
void Hypervisor::prove_kvm(const Deadline& deadline) {
  const std::string path = settings_.cache + "/kvm-works";
  const std::string proof = read_file("/proc/sys/kernel/random/boot_id") + fingerprint_;
  if (read_file(path) == proof) return;
  const sandhost_sandbox_spec spec{
      .id = plugin::text("proof"), .memory_bytes = 128 * kMiB, .millicpus = 1000};
  try {
    boot({{}, spec, shape_for(spec)}, Fd(), deadline.at_most(kKvmBootTimeout));
  } catch (const Error& error) {
    deadline.sleep(0s);  // Throws, if it was the caller who gave up.
    const bool hung = error.code() == SANDHOST_INTERRUPTED;
    misconfigured("/dev/kvm opens, but does not work: " +
                  std::string(hung ? "a VM did not boot within 10s" : error.what()) + kWithoutKvm);
  }
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  std::ignore = ::write(file.get(), proof.data(), proof.size());
}

void Hypervisor::describe(plugin::Report& report) {
  report.isolation(settings_.uses_kvm ? "microvm" : "microvm-tcg");
  claim_container_abilities(report);
  report.ability(SANDHOST_ABILITY_HIDDEN_GUEST);
  report.enforces("memory", "a cgroup in the VM, within the VM's own RAM");
  report.enforces("cpus", site()->limits_cpus() ? "the VM's CPUs, and QEMU's cgroup for a fraction"
                                                : "the VM's CPUs");
  report.enforces("processes", "a cgroup in the VM");
  report.enforces("disk", "the size of a tmpfs in the VM");
  report.memory_budget(memory_of_this_machine() * 4 / 5 / kMiB * kMiB, kKernelBytes + kQemuBytes);
  report.note("QEMU is " + qemu_);
  report.note("the image is " + settings_.image + " (" + image_.summary + ")");
  if (!settings_.uses_kvm)
    report.note("software emulation is no security boundary; only QEMU's own confinement holds");
}

Shape Hypervisor::shape_for(const sandhost_sandbox_spec& spec) {
  const bool is_required = spec.required_limits & SANDHOST_LIMIT_CPUS;
  if (is_required && spec.millicpus % 1000 != 0 && !site()->limits_cpus()) {
    throw Error(SANDHOST_REFUSED,
                "the limit `cpus` can be a fraction only with a cpu cgroup, and this user has "
                "none; give a whole number");
  }
  // Emulating several makes each slower, so that is done only when asked for.
  const unsigned wanted = settings_.uses_kvm || is_required ? (spec.millicpus + 999) / 1000 : 1;
  return {settings_.uses_kvm, ram_for(spec.memory_bytes),
          std::clamp(wanted, 1U, local::available_cpus())};
}

std::unique_ptr<Machine> Hypervisor::launch(const Order& order, Start start,
                                            const std::vector<int>& files) {
  // A page that a clone is the first to write is charged twice: in the template, and as its copy.
  const sandhost_sandbox_spec outer{
      .id = order.spec.id,
      .memory_bytes = (2 * order.shape.ram_bytes) + kMostQemuBytes,
      .disk_bytes = kMiB,
      .millicpus =
          order.spec.millicpus % 1000 && start != Start::boot_to_save ? order.spec.millicpus : 0,
      .processes = kMostQemuThreads + order.shape.cpus};
  return std::make_unique<Machine>(
      *site(), qemu_command(qemu_, order.shape, start, settings_.kernel_arguments), files, outer,
      settings_.services);
}

// The kernel unpacks one archive after another, so the image holds nothing of this version's.
std::string Hypervisor::initramfs(const Preparation& preparation) const {
  Strings arguments{kGuestInContainer, "--seal",  "--cgroup",
                    kSandboxCgroup,    "--pause", std::to_string(kPauseFd)};
  arguments.insert(arguments.end(), preparation.arguments.begin(), preparation.arguments.end());
  // The guest lets later ones override earlier ones.
  const std::string environment = joined(image_.environment) +
                                  joined({"HOME=/tmp", "TMPDIR=/tmp", "USER=sandbox"}) +
                                  joined(preparation.environment);
  return content_of(image_.initramfs) +
         make_archive("newc", {{"init", S_IFREG | 0555, init_},
                               {"sandhost", S_IFDIR | 0555, {}},
                               {"sandhost/" + std::string(kGuestName), S_IFREG | 0555, guest_},
                               {kArgumentsFile, S_IFREG | 0400, joined(arguments)},
                               {kEnvironmentFile, S_IFREG | 0400, environment}});
}

std::unique_ptr<Machine> Hypervisor::boot(const Order& order, const Fd& ram,
                                          const Deadline& deadline) {
  // Copies, because QEMU opens these by name, and may have no right to the image's own.
  const Fd kernel = make_memory_file("kernel", content_of(image_.kernel));
  const Fd archive = make_memory_file("initramfs", initramfs(order.preparation));
  auto machine =
      launch(order, ram ? Start::boot_to_save : Start::boot,
             {image_.root.get(), (ram ? ram : kernel).get(), kernel.get(), archive.get()});
  machine->await_boot(deadline);
  return machine;
}

std::string Hypervisor::snapshot_path(const Order& order) const {
  const std::string key =
      fingerprint_ +
      joined(qemu_command(qemu_, order.shape, Start::boot_to_save, settings_.kernel_arguments)) +
      '\0' + joined(order.preparation.arguments) + '\0' + joined(order.preparation.environment);
  return settings_.cache + "/snapshots/" + image_.id + "-" + text::digest(key).substr(0, 32);
}

std::shared_ptr<Hypervisor::Slot> Hypervisor::slot_for(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Slot> slot = slots_.try_emplace(path, std::make_shared<Slot>()).first->second;
  slot->last_used = Clock::now();
  if (slots_.size() > kSnapshotsInMemory) {
    slots_.erase(std::ranges::min_element(slots_, {},
                                          [](const auto& each) { return each.second->last_used; }));
  }
  return slot;
}

std::shared_ptr<Snapshot> Hypervisor::make_snapshot(const Order& order, const std::string& path,
                                                    const Deadline& deadline) {
  settings_.log(SANDHOST_LOG_INFO, "booting a VM to take a snapshot of it");
  const Fd ram = make_ram(order.shape.ram_bytes);
  const std::string devices = boot(order, ram, deadline)->save(deadline);
  std::shared_ptr<Snapshot> snapshot = Snapshot::take(devices, ram, order.shape.ram_bytes);
  try {
    snapshot->store(path);
    remove_old_snapshots(settings_.cache + "/snapshots");
  } catch (const std::system_error& error) {
    settings_.log(
        SANDHOST_LOG_WARNING,
        error.what() + std::string("; the snapshot will last only as long as this process"));
  }
  return snapshot;
}

plugin::Started Hypervisor::clone(const Order& order, const Deadline& deadline) {
  const std::string path = snapshot_path(order);
  const std::shared_ptr<Slot> slot = slot_for(path);
  for (bool may_load = true;; may_load = false) {
    std::unique_lock lock = deadline.lock(slot->mutex);
    if (!slot->snapshot) {
      if (may_load) slot->snapshot = Snapshot::load(path, order.shape.ram_bytes);
      slot->is_unproven = slot->snapshot != nullptr;
      if (!slot->snapshot) slot->snapshot = make_snapshot(order, path, deadline);
    }
    const std::shared_ptr<Snapshot> snapshot = slot->snapshot;
    const std::shared_ptr<const Fd> ram = snapshot->ram();
    lock.unlock();
    try {
      auto machine = launch(order, Start::restore, {image_.root.get(), ram->get()});
      machine->restore(snapshot->devices(), deadline);
      Fd stream = machine->wake(order.spec, deadline);
      slot->is_unproven = false;
      return {std::move(machine), std::move(stream)};
    } catch (const Error& error) {
      if (error.code() != SANDHOST_UNAVAILABLE || !slot->is_unproven || !may_load) throw;
      // It is stale in a way that its key does not show.
      settings_.log(SANDHOST_LOG_INFO,
                    std::string("a stored snapshot does not restore: ") + error.what());
      lock = deadline.lock(slot->mutex);
      if (slot->snapshot == snapshot) slot->snapshot.reset();
    }
  }
}

plugin::Started Hypervisor::start(const Preparation& preparation, const sandhost_sandbox_spec& spec,
                                  const Deadline& deadline) {
  const Order order{preparation, spec, shape_for(spec)};
  if (settings_.uses_snapshots) return clone(order, deadline);
  std::unique_ptr<Machine> machine = boot(order, Fd(), deadline);
  Fd stream = machine->wake(spec, deadline);
  return {std::move(machine), std::move(stream)};
}

}  // namespace sandhost::bundled::microvm
