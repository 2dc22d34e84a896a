#include "common/confinement/client/site.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <csignal>

#include "common/confinement/client/cgroup_marks.hpp"
#include "common/confinement/client/programs.hpp"
#include "common/confinement/helper/private_folder.hpp"
#include "landlock/ruleset.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;

// Who sandboxes run as if the caller is root, and otherwise zero.
unsigned choose_user() {
  if (::geteuid() != 0) return 0;
  const unsigned stranger = kFirstStranger + static_cast<unsigned>(::getpid());
  const Strings map = split(read_file("/proc/self/uid_map"), '\n');
  bool is_real_root = false;
  for (const unsigned candidate : {stranger, kNobody}) {
    for (const std::string& line : map) {
      const Strings range = split(line, ' ');
      const uint64_t first = std::stoull(range.at(0));
      if (candidate >= first && candidate - first < std::stoull(range.at(2))) return candidate;
      is_real_root |= first == 0 && range.at(1) == "0";
    }
  }
  if (map.empty()) return stranger;
  if (!is_real_root) return 0;
  throw plugin::Error(SANDHOST_MISCONFIGURED,
                      "sandboxes never run as root, and this user namespace has no other user; run "
                      "sandhost as an ordinary user");
}

std::string folder_for_workspaces(bool as_stranger) {
  std::error_code failed;
  const fs::path folder = fs::canonical(fs::temp_directory_path(failed), failed);
  const bool is_shared = is_open_to_all(folder) && (fs::status(folder, failed).permissions() &
                                                    fs::perms::others_write) != fs::perms::none;
  return folder.empty() || (as_stranger && !is_shared) ? "/tmp" : folder.string();
}

class LocalSandbox : public plugin::Sandbox {
 public:
  LocalSandbox(std::shared_ptr<Site> site, SandboxCgroups cgroups, Fd process)
      : site_(std::move(site)), cgroups_(std::move(cgroups)), process_(std::move(process)) {}

  void inspect(const sandhost_call& /*call*/, sandhost_sandbox_state& state) override {
    state.out_of_memory_kills = cgroups_.out_of_memory_kills();
  }

  // The process is a pid namespace's first, or a warden. Either is the last to go.
  void destroy(const sandhost_call& call) override {
    signal_process(process_, site_->uses_namespaces() ? SIGKILL : SIGTERM);
    await(call, process_.get(), POLLIN);
  }

 private:
  std::shared_ptr<Site> site_;
  SandboxCgroups cgroups_;
  Fd process_;
};

class LocalTemplate : public plugin::Template {
 public:
  LocalTemplate(std::shared_ptr<Site> site, Orders orders)
      : site_(std::move(site)), orders_(std::move(orders)) {}

  plugin::Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return site_->make_sandbox(spec, call, &orders_);
  }

 private:
  std::shared_ptr<Site> site_;
  Orders orders_;
};

}  // namespace

uint32_t available_cpus() {
  cpu_set_t set;
  return ::sched_getaffinity(0, sizeof set, &set) == 0 ? static_cast<uint32_t>(CPU_COUNT(&set)) : 1;
}

Strings remove_abandoned_workspaces(bool dry_run) {
  const std::string own = folder_for_workspaces(false);
  Strings removed = remove_abandoned_folders(own, dry_run);
  // Root's sandboxes use another folder if they cannot reach its $TMPDIR.
  if (const std::string other = folder_for_workspaces(::geteuid() == 0); other != own) {
    for (std::string& path : remove_abandoned_folders(other, dry_run))
      removed.push_back(std::move(path));
  }
  return removed;
}

Site::Site(const Settings& settings, bool use_namespaces, uint32_t gpus, const sandhost_call& call,
           const std::function<void(const View&)>& on_view)
    : use_namespaces_(use_namespaces), user_(choose_user()) {
  common_.numbers.landlock_abi = std::min(landlock::abi_version(), settings.max_landlock_abi);
  if (!use_namespaces && common_.numbers.landlock_abi == 0) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "this kernel has no Landlock (it needs Linux 5.13, with landlock in the "
                        "lsm= boot option)");
  }
  const Strings arguments{settings.plugin_folder + "/sandhost-local-helper",
                          use_namespaces ? "namespaces" : "landlock", std::to_string(user_),
                          SANDHOST_VERSION};
  FdPair sockets = make_sockets(SOCK_SEQPACKET);
  std::array<char*, 1> no_environment{};
  helper_.emplace(arguments,
                  std::vector{-1, -1, -1, sockets.far.get(), open_process(::getpid()).get()},
                  no_environment.data());
  sockets.far.reset();
  orders_.emplace(std::move(sockets.near));

  view_.emplace(settings, use_namespaces, user_ != 0, gpus);
  if (on_view) on_view(*view_);
  cgroups_.emplace(settings.cgroup);
  const Plan plan = make_plan(settings);
  orders_->send_plan(plan.encode());
  prepare_order(plan);
  if (std::string unused; !orders_->await_server(call, Fd(), unused)) {
    throw std::runtime_error("the sandbox's helper died as it started");
  }
}

Plan Site::make_plan(const Settings& settings) const {
  Plan plan{.guest = settings.guest,
            .fork_library = settings.fork ? settings.plugin_folder + "/libsandhost-fork.so" : "",
            .workspace = use_namespaces_ ? "/workspace" : folder_for_workspaces(user_ != 0),
            .group = settings.group,
            .cgroups = cgroups_->paths(),
            .view = view_->exposures,
            .hidden = view_->hidden.paths,
            .owner = use_namespaces_ ? "" : describe_owner()};
  for (const Exposure& each : plan.view) {
    // An interpreter cannot be moved, so the workspace gives way.
    if (use_namespaces_ && is_within(each.target, "/workspace")) plan.workspace = "/sandbox";
  }
  return plan;
}

void Site::prepare_order(const Plan& plan) {
  common_.workspace = plan.workspace;
  common_.environment = view_->environment;
  common_.arguments = {"sandhost-guest"};
  for (const std::string& program : view_->programs) {
    common_.arguments.insert(common_.arguments.end(), {"--program", program});
  }
  for (const std::string& path : view_->installations)
    common_.arguments.insert(common_.arguments.end(), {"--system", path});
  for (const Exposure& each : plan.view) {
    if (is_within(each.target, "/tmp")) common_.kept.push_back(each.target);
  }
}

Order Site::order_for(const sandhost_sandbox_spec& spec) {
  Order order = common_;
  const auto watch = [&](const char* flag, uint64_t bytes) {
    if (bytes) order.arguments.insert(order.arguments.end(), {flag, std::to_string(bytes)});
  };
  const uint32_t by_cgroup = cgroups_->limits();
  order.numbers.disk_bytes = spec.disk_bytes;
  if (!use_namespaces_) watch("--watch-disk", spec.disk_bytes);
  watch(by_cgroup & SANDHOST_LIMIT_MEMORY ? "--cgroup-memory" : "--watch-memory",
        spec.memory_bytes);
  if (spec.memory_bytes) {
    order.numbers.has_memory_events = (by_cgroup & SANDHOST_LIMIT_MEMORY) != 0;
    order.numbers.is_memory_measured = !order.numbers.has_memory_events;
    order.numbers.passed_fds = order.numbers.has_memory_events ? 1 : 0;
  }
  if (!(by_cgroup & SANDHOST_LIMIT_PROCESSES)) order.numbers.process_rlimit = spec.processes;
  if (!(by_cgroup & SANDHOST_LIMIT_CPUS) && spec.millicpus &&
      spec.millicpus < available_cpus() * 1000) {
    if (spec.millicpus % 1000 != 0 && (spec.required_limits & SANDHOST_LIMIT_CPUS)) {
      throw plugin::Error(
          SANDHOST_REFUSED,
          "the limit `cpus` can be a fraction only with a cpu cgroup, and this user "
          "has none; give a whole number");
    }
    order.numbers.pinned_cpus = (spec.millicpus + 999) / 1000;
    order.numbers.first_cpu = next_cpu_.fetch_add(order.numbers.pinned_cpus);
  }
  return order;
}

plugin::Started Site::make_sandbox(const sandhost_sandbox_spec& spec, const sandhost_call& call,
                                   const Orders* from_template) {
  return place(from_template ? *from_template : *orders_, order_for(spec),
               make_sockets(SOCK_STREAM), {}, spec, call);
}

plugin::Started Site::start_program(const Strings& arguments, std::vector<int> fds,
                                    const sandhost_sandbox_spec& spec, const sandhost_call& call) {
  Order order = common_;
  order.program = arguments.at(0);
  order.arguments = arguments;
  order.numbers.disk_bytes = spec.disk_bytes;
  order.numbers.passed_fds = static_cast<uint32_t>(fds.size());
  // A socket is full after a few hundred writes, however small, and a serial port makes one a byte.
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), "pipe");
  return place(*orders_, order, {Fd(ends[0]), Fd(ends[1])}, std::move(fds), spec, call);
}

plugin::Started Site::place(const Orders& server, const Order& order, FdPair stream,
                            std::vector<int> fds, const sandhost_sandbox_spec& spec,
                            const sandhost_call& call) {
  // Not in the constructor, because a dry run of `sandhost gc` gets that far.
  std::call_once(has_swept_, [this] { remove_abandoned_cgroups(false); });
  SandboxCgroups cgroups = cgroups_->make(spec);
  Fd events;
  if (order.numbers.has_memory_events) {
    events.reset(
        check(::open(cgroups.events_file.c_str(), O_RDONLY | O_CLOEXEC), cgroups.events_file));
    fds.push_back(events.get());
  }
  for (const Fd& door : cgroups.doors) fds.push_back(door.get());
  Fd process = server.place(call, order, stream.far, fds);
  cgroups.doors.clear();
  return {
      std::make_unique<LocalSandbox>(shared_from_this(), std::move(cgroups), std::move(process)),
      std::move(stream.near)};
}

std::unique_ptr<plugin::Template> Site::make_template(const sandhost_template_spec& spec,
                                                      const sandhost_call& call) {
  constexpr uint64_t kTemplateDiskBytes = uint64_t{256} << 20;
  Order order = common_;
  order.numbers.is_template = true;
  order.numbers.passed_fds = 1;
  order.numbers.disk_bytes = kTemplateDiskBytes;
  for (std::string& each : plugin::strings(spec.arguments, spec.argument_count)) {
    order.arguments.push_back(std::move(each));
  }
  for (std::string& each : plugin::strings(spec.environment, spec.environment_count)) {
    order.environment.push_back(std::move(each));
  }
  order.environment.push_back(std::string("SANDHOST_FORK_LIBRARY=") + kForkLibraryPath);

  FdPair output = make_sockets(SOCK_STREAM);
  FdPair sockets = make_sockets(SOCK_SEQPACKET);
  const Fd process = orders_->place(call, order, output.far, {sockets.far.get()});
  sockets.far.reset();
  output.far.reset();
  Orders orders(std::move(sockets.near));
  std::string said;
  try {
    if (!orders.await_server(call, output.near, said)) {
      throw plugin::Error(SANDHOST_MISCONFIGURED, said);
    }
  } catch (...) {
    signal_process(process, SIGKILL);
    throw;
  }
  return std::make_unique<LocalTemplate>(shared_from_this(), std::move(orders));
}

Strings Site::remove_abandoned_cgroups(bool dry_run) const {
  Strings removed;
  for (const fs::path own : cgroups_->paths()) {
    for (std::string& path : remove_abandoned_branches(own.parent_path(), dry_run))
      removed.push_back(std::move(path));
  }
  return removed;
}

void Site::describe(plugin::Report& report) const {
  report.isolation(use_namespaces_ ? "namespaces" : "landlock");
  for (const char* ability : {SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_TERMINAL,
                              SANDHOST_ABILITY_OWN_ROOT, SANDHOST_ABILITY_OWN_PIDS}) {
    if (use_namespaces_) report.ability(ability);
  }
  report.ability(SANDHOST_ABILITY_HIDDEN_GUEST);
  const auto means = [&](uint32_t limit, const std::string& otherwise) {
    return cgroups_->limits() & limit ? cgroups_->describe(limit) : otherwise + " (no cgroup)";
  };
  report.enforces("memory", means(SANDHOST_LIMIT_MEMORY, "measured many times a second"));
  report.enforces("cpus", means(SANDHOST_LIMIT_CPUS, "pinned to whole CPUs"));
  report.enforces("processes", means(SANDHOST_LIMIT_PROCESSES,
                                     use_namespaces_ ? "RLIMIT_NPROC" : "counted by the helper"));
  report.enforces("disk", use_namespaces_ ? "the size of a tmpfs" : "RLIMIT_FSIZE, and measured");
  const uint32_t abi = common_.numbers.landlock_abi;
  report.note(abi ? "seccomp, and Landlock ABI " + std::to_string(abi)
                  : "seccomp; this kernel has no Landlock");
  for (const std::string& program : view_->programs) {
    report.note(program.substr(0, program.find('=')) + " is " +
                program.substr(program.find('=') + 1));
  }
  for (const std::string& name : view_->missing_programs) report.note(name + " is not installed");
  for (const std::string& name : view_->hidden.names)
    report.note("the Python distribution " + name + " is hidden");
}

}  // namespace sandhost::bundled::local
