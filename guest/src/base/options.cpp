#include "base/options.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>
#include <string_view>
#include <variant>

#include <sandhost/guest.h>

namespace sandhost::guest {
namespace {

// Points to the member of GuestOptions that a flag sets. A bool's flag takes no value, and a list
// grows each time that its flag is given.
using OptionMember =
    std::variant<bool GuestOptions::*, int GuestOptions::*, uint64_t GuestOptions::*,
                 std::string GuestOptions::*, Strings GuestOptions::*>;

struct GuestFlag {
  std::string_view name;
  OptionMember member;
  // --help shows the name of the value and the summary.
  const char* value_name;
  const char* summary;
};

constexpr auto kGuestFlags = std::to_array<GuestFlag>({
    {SANDHOST_GUEST_PROGRAM, &GuestOptions::programs, "NAME=PATH",
     "start PATH where a language asks for NAME"},
    {SANDHOST_GUEST_SYSTEM, &GuestOptions::system_paths, "PATH",
     "a policy that lets code read /usr lets it read this too"},
    {SANDHOST_GUEST_WORKSPACE, &GuestOptions::workspace, "FOLDER",
     "make the workspace here, in a volume that --watch-disk then measures"},
    {SANDHOST_GUEST_ON_GVISOR, &GuestOptions::on_gvisor, "",
     "measure memory and kill processes in the ways that work there"},
    {SANDHOST_GUEST_EMULATED, &GuestOptions::emulated, "",
     "wait longer before the first measurements of a job"},
    {SANDHOST_GUEST_DUMPABLE, &GuestOptions::dumpable, "",
     "let the engine, and so the code too, look at the guest in /proc"},
    {SANDHOST_GUEST_LINK, &GuestOptions::link, "PATH", "make this a symlink to the workspace"},
    {SANDHOST_GUEST_SHOW_MEMORY, &GuestOptions::shown_memory, "BYTES",
     "answer sysinfo with this much memory"},
    {SANDHOST_GUEST_SHOW_CPUS, &GuestOptions::shown_cpus, "COUNT",
     "answer sched_getaffinity with this many CPUs"},
    {SANDHOST_GUEST_FIRST_CPU, &GuestOptions::first_cpu, "INDEX", "show the CPUs from this one on"},
    {SANDHOST_GUEST_SIZE_CALLS, &GuestOptions::size_calls_fd, "FD",
     "answer on this seccomp listener"},
    {SANDHOST_GUEST_SIZE_FILES, &GuestOptions::size_files_fd, "FD",
     "keep the stand-ins for /proc's files in this folder up to date"},
    {SANDHOST_GUEST_WATCH_MEMORY, &GuestOptions::watch_memory, "BYTES",
     "kill the largest process when the sandbox holds more than this"},
    {SANDHOST_GUEST_WATCH_DISK, &GuestOptions::watch_disk, "BYTES",
     "stop the code's writes when the workspace and $TMPDIR hold more than this"},
    {SANDHOST_GUEST_WATCH_GROWTH, &GuestOptions::image_folders, "FOLDER",
     "with --watch-disk, also count what is added to this folder of the image"},
    {SANDHOST_GUEST_STORAGE, &GuestOptions::storage, "memory|disk",
     "with --watch-disk, say where the workspace and $TMPDIR are kept"},
    {SANDHOST_GUEST_PROCESSES, &GuestOptions::processes, "COUNT", "set RLIMIT_NPROC"},
    {SANDHOST_GUEST_SEAL, &GuestOptions::seal, "",
     "deny ptrace, namespaces, mounts, io_uring and the like, by seccomp"},
    {SANDHOST_GUEST_LANDLOCK_FD, &GuestOptions::landlock_fd, "FD",
     "apply this Landlock ruleset to every process started"},
    {SANDHOST_GUEST_CGROUP, &GuestOptions::cgroup, "FOLDER",
     "learn of the memory limit's kills from the cgroups mounted here"},
    {SANDHOST_GUEST_CGROUP_MEMORY, &GuestOptions::cgroup_memory, "BYTES",
     "the memory limit of a cgroup that is out of sight"},
    {SANDHOST_GUEST_MEMORY_EVENTS, &GuestOptions::memory_events_fd, "FD",
     "learn of that limit's kills from this memory.events or memory.oom_control"},
    {SANDHOST_GUEST_EXPECT_MEMORY, &GuestOptions::expected_memory, "BYTES",
     "with --seal, check that the cgroups at --cgroup have this memory limit"},
    {SANDHOST_GUEST_EXPECT_MILLICPUS, &GuestOptions::expected_millicpus, "COUNT",
     "likewise for the CPU quota"},
    {SANDHOST_GUEST_EXPECT_PROCESSES, &GuestOptions::expected_processes, "COUNT",
     "likewise for the process limit"},
    {SANDHOST_GUEST_REQUIRE, &GuestOptions::required_limits, "LIMIT",
     "refuse to run code if those checks find that this limit does not hold"},
    {SANDHOST_GUEST_CHECK_MOUNTS, &GuestOptions::checks_mounts, "",
     "refuse to run code if a mount below a read-only one is writable"},
    {SANDHOST_GUEST_CANARY, &GuestOptions::canary, "IP:PORT[,...]",
     "refuse to run code if any of these addresses can be reached"},
    {SANDHOST_GUEST_KEEP, &GuestOptions::keep_ms, "MILLISECONDS",
     "only wait this long for a guest with --kept, and end when that one does"},
    {SANDHOST_GUEST_KEPT, &GuestOptions::kept, "",
     "join the guest with --keep, as a sandbox's second process"},
    {SANDHOST_GUEST_RESUMABLE, &GuestOptions::resumable, "",
     "outlive a stream that breaks, and wait for --resume"},
    {SANDHOST_GUEST_DETACHED, &GuestOptions::detached_ms, "MILLISECONDS",
     "likewise, but start with no stream, and wait this long for --attach"},
    {SANDHOST_GUEST_ATTACH, &GuestOptions::attach, "",
     "only give the guest with --detached its first stream"},
    {SANDHOST_GUEST_RESUME, &GuestOptions::resume, "",
     "only give a resumable guest a new stream (see the resume extension)"},
    {SANDHOST_GUEST_GUARD, &GuestOptions::guarded_paths, "PATH",
     "exit when the stream breaks, if this has changed"},
    {SANDHOST_GUEST_SURVEY, &GuestOptions::survey, "", "print findings, then read more flags"},
    {SANDHOST_GUEST_UNSET, &GuestOptions::unset_names, "NAME", "hide this variable from code"},
    {SANDHOST_GUEST_SUPERVISE, &GuestOptions::supervise, "", "serve from a new process"},
    {SANDHOST_GUEST_SCRATCH, &GuestOptions::scratch, "tmp|all", "likewise, in a new folder"},
    {SANDHOST_GUEST_RELAYED, &GuestOptions::relay_key, "KEY", "hear the host only through --relay"},
    {SANDHOST_GUEST_RELAY, &GuestOptions::relay, "REQUEST",
     "only pass on a piece of the stream (see the exec extension)"},
    {SANDHOST_GUEST_REPLAY, &GuestOptions::replay, "FILE",
     "play the host's part from a script (see the replay extension)"},
    {SANDHOST_GUEST_ADOPT, &GuestOptions::adopt, "PID",
     "take over a forked interpreter (see the fork extension)"},
    {SANDHOST_GUEST_PAUSE, &GuestOptions::pause_fd, "FD",
     "wait to be copied before serving (see the fork extension)"},
    {SANDHOST_GUEST_TEMPLATE, &GuestOptions::template_arguments, "...",
     "become a template interpreter (the host writes the rest)"},
    {SANDHOST_GUEST_HELP, &GuestOptions::help, "", "print this summary"},
});

void set_option(GuestOptions& options, const OptionMember& member, const std::string& value) {
  if (const auto* id = std::get_if<int GuestOptions::*>(&member)) {
    options.** id = static_cast<int>(to_number(value));
  } else if (const auto* amount = std::get_if<uint64_t GuestOptions::*>(&member)) {
    options.** amount = to_number(value);
  } else if (const auto* text = std::get_if<std::string GuestOptions::*>(&member)) {
    options.** text = value;
  } else if (const auto* list = std::get_if<Strings GuestOptions::*>(&member)) {
    (options.**list).push_back(value);
  }
}

}  // namespace

std::string GuestOptions::usage() {
  constexpr size_t kSummaryColumn = 28;
  std::string text =
      "usage: sandhost-guest [OPTION]...\n"
      "Runs inside a sandbox and serves the host on standard input and output.\n"
      "<sandhost/guest.h> describes each option in full.\n\n";
  for (const GuestFlag& flag : kGuestFlags) {
    std::string synopsis = "  " + std::string(flag.name) + " " + flag.value_name;
    synopsis.resize(kSummaryColumn, ' ');
    text += synopsis + flag.summary + "\n";
  }
  return text;
}

GuestOptions GuestOptions::parse(const Strings& arguments) {
  GuestOptions options;
  for (auto next = arguments.begin(); next != arguments.end() && !options.help;) {
    const std::string& name = *next++;
    const auto* const flag = std::ranges::find(kGuestFlags, name, &GuestFlag::name);
    if (flag == kGuestFlags.end())
      throw std::runtime_error("unknown option " + name + "; see --help");
    if (const auto* is_on = std::get_if<bool GuestOptions::*>(&flag->member)) {
      options.** is_on = true;
    } else if (next == arguments.end()) {
      throw std::runtime_error(name + " needs a value; see --help");
    } else if (name == SANDHOST_GUEST_TEMPLATE) {
      options.template_arguments.assign(next, arguments.end());
      break;
    } else {
      set_option(options, flag->member, *next++);
    }
  }
  options.resumable |= options.detached_ms != 0 || !options.relay_key.empty();
  options.supervise |= !options.scratch.empty();
  return options;
}

std::string GuestOptions::machine_proc() const {
  return size_files_fd < 0 ? "/proc"
                           : "/proc/self/fd/" + std::to_string(size_files_fd) + "/.machine";
}

std::string GuestOptions::resolve_program(const std::string& program) const {
  for (const std::string& entry : programs) {
    if (entry.starts_with(program + "=")) return entry.substr(program.size() + 1);
  }
  return program;
}

}  // namespace sandhost::guest
