#include "local/guest_launcher.hpp"

#include <sys/socket.h>

#include <sandhost/file_room.hpp>
#include <sandhost/guest.hpp>

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>

#include "common/confinement/client/host_environment.hpp"
#include "landlock/ruleset.hpp"
#include "posix/fd.hpp"
#include "posix/linux/process.hpp"

namespace sandhost::bundled::local {
namespace {

using confinement::ForkServerClient;
using confinement::SpawnRequest;

constexpr uint64_t kTemplateDiskBytes = uint64_t{256} << 20;

void set_tmpfs_room(confinement::SpawnOptions& options, plugin::FileRoom room) {
  options.tmpfs_bytes = room.bytes;
  options.tmpfs_files = room.files;
}

// Returns whether a sandbox that has no cpu cgroup must be pinned. Throws if that would not do.
bool needs_pinning(const sandhost_sandbox_spec& spec) {
  if (!spec.millicpus || spec.millicpus >= confinement::available_cpus() * 1000) return false;
  if (spec.millicpus % 1000 != 0 && (spec.required_limits & SANDHOST_LIMIT_CPUS)) {
    throw plugin::Error(SANDHOST_REFUSED,
                        "the limit `cpus` can be a fraction only with a cpu cgroup, and this user "
                        "has none; give a whole number");
  }
  return true;
}

class LocalTemplate : public plugin::Template {
 public:
  LocalTemplate(std::shared_ptr<GuestLauncher> launcher, ForkServerClient server)
      : launcher_(std::move(launcher)), server_(std::move(server)) {}

  plugin::Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return launcher_->make_sandbox(spec, call, &server_);
  }

 private:
  std::shared_ptr<GuestLauncher> launcher_;
  ForkServerClient server_;
};

}  // namespace

GuestLauncher::GuestLauncher(const LocalOptions& options, bool use_namespaces, uint32_t gpus,
                             const sandhost_call& call, const Watch& watch) {
  const confinement::LauncherOptions launcher_options{
      .plugin_folder = options.plugin_folder,
      .guest = options.guest,
      .fork_library = options.fork ? options.plugin_folder + "/libsandhost-fork.so" : "",
      .use_namespaces = use_namespaces,
      .max_landlock_abi = options.max_landlock_abi,
      .cgroup = options.cgroup,
      .is_on_disk = options.is_on_disk,
      .storage_folder = options.storage_folder};
  launcher_ = std::make_shared<confinement::SandboxLauncher>(
      launcher_options, call, [&](confinement::MountPlan& plan) {
        visible_ = add_visible_files(plan, options, gpus);
        watch(subjects_to_watch(plan, visible_));
      });

  plugin::GuestCommand command("sandhost-guest");
  for (const auto& [name, path] : launcher_->mount_plan().programs()) {
    command.program(std::string(name).append("=").append(path));
  }
  for (const std::string& path : visible_.installations) command.system(path);
  base_request_ = launcher_->base_request();
  base_request_.arguments = command.arguments();
  base_request_.environment.insert(base_request_.environment.begin(), visible_.environment.begin(),
                                   visible_.environment.end());
}

bool GuestLauncher::is_disk_measured() const {
  return !launcher_->uses_namespaces() || !launcher_->disk_folder().empty();
}

SpawnRequest GuestLauncher::request_for(const sandhost_sandbox_spec& spec) {
  SpawnRequest request = base_request_;
  auto command = plugin::GuestCommand::continuing(std::move(request.arguments));
  const uint32_t by_cgroup = launcher_->cgroups().limits();
  set_tmpfs_room(request.options, plugin::room_in_memory(spec.memory_bytes, spec.disk_bytes));
  if (spec.disk_bytes && is_disk_measured()) {
    command.watch_disk(spec.disk_bytes);
    request.options.file_bytes = spec.disk_bytes;
    request.options.is_on_disk = !launcher_->disk_folder().empty();
  }
  if (spec.memory_bytes && (by_cgroup & SANDHOST_LIMIT_MEMORY)) {
    command.cgroup_memory(spec.memory_bytes);
    request.options.has_memory_events = true;
    request.options.passed_fds = 1;
  } else if (spec.memory_bytes) {
    command.watch_memory(spec.memory_bytes);
    request.options.is_memory_measured = true;
  }
  if (!(by_cgroup & SANDHOST_LIMIT_PROCESSES)) request.options.process_limit = spec.processes;
  show_size(spec.memory_bytes, spec.millicpus, request);
  request.options.is_pinned = !(by_cgroup & SANDHOST_LIMIT_CPUS) && needs_pinning(spec);
  // Without namespaces, it is the sandbox's supervisor that answers for its size.
  if (const seccomp::ShownSize& shown = request.options.shown; launcher_->uses_namespaces())
    command.show_memory(shown.memory_bytes).show_cpus(shown.cpus).first_cpu(shown.first_cpu);
  request.arguments = command.arguments();
  return request;
}

void GuestLauncher::show_size(uint64_t memory_bytes, uint32_t millicpus, SpawnRequest& request) {
  confinement::SpawnOptions& options = request.options;
  const uint32_t available = confinement::available_cpus();
  options.allowed_cpus = confinement::allowed_cpus();
  options.millicpus = std::min(millicpus, available * 1000);
  options.shown.memory_bytes = std::min(memory_bytes, confinement::machine_memory_bytes());
  options.shown.cpus = (options.millicpus + 999) / 1000;
  options.shown.first_cpu = next_cpu_.fetch_add(options.shown.cpus) % available;
  if (millicpus) request.cpu_description = confinement::describe_cpu_unless_all(options.shown.cpus);
}

plugin::Started GuestLauncher::make_sandbox(const sandhost_sandbox_spec& spec,
                                            const sandhost_call& call,
                                            const ForkServerClient* server) {
  return launcher_->launch(request_for(spec), make_bulk_socket_pair(), {}, spec, call, server);
}

std::unique_ptr<plugin::Template> GuestLauncher::make_template(const sandhost_template_spec& spec,
                                                               const sandhost_call& call) {
  SpawnRequest request = base_request_;
  request.options.is_template = true;
  request.options.passed_fds = 1;
  show_size(spec.memory_bytes, spec.millicpus, request);
  set_tmpfs_room(request.options, plugin::room_in_memory(0, kTemplateDiskBytes));
  request.arguments = plugin::GuestCommand::continuing(base_request_.arguments)
                          .template_arguments(plugin::strings(spec.arguments, spec.argument_count))
                          .arguments();
  for (std::string& each : plugin::strings(spec.environment, spec.environment_count)) {
    request.environment.push_back(std::move(each));
  }
  request.environment.push_back(std::string("SANDHOST_FORK_LIBRARY=") +
                                confinement::kForkLibraryPath);

  SocketPair output = make_bulk_socket_pair();
  SocketPair requests = make_socket_pair(SOCK_SEQPACKET);
  const Fd pidfd = launcher_->fork_server().spawn(call, request, output.far, {requests.far.get()});
  requests.far.reset();
  output.far.reset();
  ForkServerClient server(std::move(requests.near));
  try {
    if (std::string printed; !server.wait_until_ready(call, output.near, printed)) {
      throw plugin::Error(SANDHOST_MISCONFIGURED, printed);
    }
  } catch (...) {
    send_signal(pidfd, SIGKILL);
    throw;
  }
  return std::make_unique<LocalTemplate>(shared_from_this(), std::move(server));
}

void GuestLauncher::describe(plugin::Report& report) const {
  const bool has_namespaces = launcher_->uses_namespaces();
  report.isolation(has_namespaces ? "namespaces" : "landlock");
  for (const char* ability : {SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_TERMINAL,
                              SANDHOST_ABILITY_OWN_ROOT, SANDHOST_ABILITY_OWN_PIDS}) {
    if (has_namespaces) report.ability(ability);
  }
  report.ability(SANDHOST_ABILITY_HIDDEN_GUEST);
  report.ability(SANDHOST_ABILITY_HOST_CPUS);
  // Answering system calls needs Linux 5.19, which is also the first to have Landlock's ABI 2.
  if (landlock::abi_version() >= 2) report.ability(SANDHOST_ABILITY_OWN_SIZE);
  if (has_namespaces) report.ability(SANDHOST_ABILITY_OWN_SIZE_FILES);
  if (visible_.has_mnt_data) report.ability(SANDHOST_ABILITY_MNT_DATA);
  const confinement::BackendCgroups& cgroups = launcher_->cgroups();
  const auto means = [&](uint32_t limit, const std::string& otherwise) {
    return cgroups.limits() & limit ? cgroups.describe(limit) : otherwise + " (no cgroup)";
  };
  report.enforces("memory", means(SANDHOST_LIMIT_MEMORY, "measured many times a second"));
  report.enforces("cpus", means(SANDHOST_LIMIT_CPUS, "pinned to whole CPUs"));
  report.enforces("processes", means(SANDHOST_LIMIT_PROCESSES,
                                     has_namespaces ? "RLIMIT_NPROC" : "counted by the helper"));
  report.enforces("disk",
                  is_disk_measured() ? "RLIMIT_FSIZE, and measured" : "the size of a tmpfs");
  if (!launcher_->disk_folder().empty())
    report.note("files are kept on disk, in " + launcher_->disk_folder());
  report.note(cgroups.describe_place());
  const uint32_t abi = base_request_.options.landlock_abi;
  report.note(abi ? "seccomp, and Landlock ABI " + std::to_string(abi)
                  : "seccomp; this kernel has no Landlock");
  const confinement::MountPlan& plan = launcher_->mount_plan();
  for (const auto& program : plan.programs()) report.note(program.name + " is " + program.path);
  for (const std::string& name : plan.missing_programs()) report.note(name + " is not installed");
  if (!visible_.etc_problem.empty())
    report.note("packages' files in /etc are not shown: " + visible_.etc_problem);
  for (const std::string& name : visible_.hidden_distributions) {
    report.note("the Python distribution " + name + " is hidden");
  }
}

}  // namespace sandhost::bundled::local
