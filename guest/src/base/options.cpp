#include "base/options.hpp"

#include <sandhost/guest.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <variant>

namespace sandhost::guest {
namespace {

// The member of Options that a flag sets. A bool member takes no value, and a list grows each time
// that its flag is given.
using OptionMember = std::variant<bool Options::*, int Options::*, uint64_t Options::*,
                                  std::string Options::*, Strings Options::*>;

struct Flag {
  std::string_view name;
  OptionMember member;
  // These two are shown by --help.
  const char* value_name;
  const char* summary;
};

constexpr auto kGuestFlags = std::to_array<Flag>({
    {SANDHOST_GUEST_PROGRAM, &Options::programs, "NAME=PATH",
     "start PATH where a language asks for NAME"},
    {SANDHOST_GUEST_SYSTEM, &Options::system_paths, "PATH",
     "a policy that lets code read /usr lets it read this too"},
    {SANDHOST_GUEST_WORKSPACE, &Options::workspace, "FOLDER",
     "make the workspace here, in a volume that --watch-disk then measures"},
    {SANDHOST_GUEST_ON_GVISOR, &Options::on_gvisor, "",
     "measure memory and kill processes in the ways that work there"},
    {SANDHOST_GUEST_WATCH_MEMORY, &Options::watch_memory, "BYTES",
     "kill the largest process when the sandbox holds more than this"},
    {SANDHOST_GUEST_WATCH_DISK, &Options::watch_disk, "BYTES",
     "kill the code when the workspace and $TMPDIR hold more than this"},
    {SANDHOST_GUEST_WATCH_GROWTH, &Options::image_folders, "FOLDER",
     "with --watch-disk, also count what is added to this folder of the image"},
    {SANDHOST_GUEST_PROCESSES, &Options::processes, "COUNT", "set RLIMIT_NPROC"},
    {SANDHOST_GUEST_SEAL, &Options::seal, "",
     "deny ptrace, namespaces, mounts, io_uring and the like, by seccomp"},
    {SANDHOST_GUEST_LANDLOCK_FD, &Options::landlock_fd, "FD",
     "apply this Landlock ruleset to every process started"},
    {SANDHOST_GUEST_CGROUP, &Options::cgroup, "FOLDER",
     "learn of the memory limit's kills from the cgroups mounted here"},
    {SANDHOST_GUEST_CGROUP_MEMORY, &Options::cgroup_memory, "BYTES",
     "the memory limit of a cgroup that is out of sight"},
    {SANDHOST_GUEST_MEMORY_EVENTS, &Options::memory_events_fd, "FD",
     "learn of that limit's kills from this memory.events or memory.oom_control"},
    {SANDHOST_GUEST_EXPECT_MEMORY, &Options::expected_memory, "BYTES",
     "with --seal, check that the cgroups at --cgroup have this memory limit"},
    {SANDHOST_GUEST_EXPECT_MILLICPUS, &Options::expected_millicpus, "COUNT",
     "likewise for the CPU quota"},
    {SANDHOST_GUEST_EXPECT_PROCESSES, &Options::expected_processes, "COUNT",
     "likewise for the process limit"},
    {SANDHOST_GUEST_REQUIRE, &Options::required, "LIMIT",
     "refuse to run code if those checks find that this limit does not hold"},
    {SANDHOST_GUEST_CHECK_MOUNTS, &Options::checks_mounts, "",
     "refuse to run code if a mount below a read-only one is writable"},
    {SANDHOST_GUEST_CANARY, &Options::canary, "IP:PORT",
     "refuse to run code if this address can be reached"},
    {SANDHOST_GUEST_KEEP, &Options::keep_ms, "MILLISECONDS",
     "only wait this long for a guest with --kept, and end when that one does"},
    {SANDHOST_GUEST_KEPT, &Options::kept, "",
     "join the guest with --keep, as a sandbox's second process"},
    {SANDHOST_GUEST_REPLAY, &Options::replay, "FILE",
     "play the host's part from a script (see the replay extension)"},
    {SANDHOST_GUEST_ADOPT, &Options::adopt, "PID",
     "take over a forked interpreter (see the fork extension)"},
    {SANDHOST_GUEST_PAUSE, &Options::pause_fd, "FD",
     "wait to be copied before serving (see the fork extension)"},
    {SANDHOST_GUEST_TEMPLATE, &Options::template_arguments, "...",
     "become a template interpreter (the host writes the rest)"},
    {SANDHOST_GUEST_HELP, &Options::help, "", "print this summary"},
});

void set_option(Options& options, const OptionMember& member, const std::string& value) {
  if (const auto* id = std::get_if<int Options::*>(&member)) {
    options.** id = static_cast<int>(to_number(value));
  } else if (const auto* amount = std::get_if<uint64_t Options::*>(&member)) {
    options.** amount = to_number(value);
  } else if (const auto* text = std::get_if<std::string Options::*>(&member)) {
    options.** text = value;
  } else if (const auto* list = std::get_if<Strings Options::*>(&member)) {
    (options.**list).push_back(value);
  }
}

}  // namespace

std::string Options::usage() {
  constexpr size_t kSummaryColumn = 28;
  std::string text =
      "usage: sandhost-guest [OPTION]...\n"
      "Runs inside a sandbox and serves the host on standard input and output.\n"
      "<sandhost/guest.h> describes each option in full.\n\n";
  for (const Flag& flag : kGuestFlags) {
    std::string synopsis = "  " + std::string(flag.name) + " " + flag.value_name;
    synopsis.resize(kSummaryColumn, ' ');
    text += synopsis + flag.summary + "\n";
  }
  return text;
}

Options Options::parse(const Strings& arguments) {
  Options options;
  for (auto next = arguments.begin(); next != arguments.end() && !options.help;) {
    const std::string& name = *next++;
    const auto* flag = std::ranges::find(kGuestFlags, name, &Flag::name);
    if (flag == kGuestFlags.end())
      throw std::runtime_error("unknown option " + name + "; see --help");
    if (const auto* is_on = std::get_if<bool Options::*>(&flag->member)) {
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
  return options;
}

std::string Options::locate(const std::string& program) const {
  for (const std::string& entry : programs) {
    if (entry.starts_with(program + "=")) return entry.substr(program.size() + 1);
  }
  return program;
}

}  // namespace sandhost::guest
