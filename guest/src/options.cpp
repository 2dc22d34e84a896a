#include "options.hpp"

namespace sandhost::guest {
namespace {

// Null unless the flag takes a size, a count or a time.
uint64_t* amount_named(const std::string& flag, Options& options) {
  if (flag == "--cgroup-memory") return &options.cgroup_memory;
  if (flag == "--watch-memory") return &options.watch_memory;
  if (flag == "--watch-disk") return &options.watch_disk;
  if (flag == "--processes") return &options.processes;
  if (flag == "--expect-memory") return &options.expected_memory;
  if (flag == "--expect-millicpus") return &options.expected_millicpus;
  if (flag == "--expect-processes") return &options.expected_processes;
  if (flag == "--keep") return &options.keep_ms;
  return nullptr;
}

}  // namespace

std::string_view Options::usage() {
  return R"(usage: sandhost-guest [OPTION]...
Runs inside a sandbox and serves the host on standard input and output.

  --program NAME=PATH   start PATH where a language asks for NAME
  --system PATH         a policy that lets code read /usr lets it read this too
  --watch-memory BYTES  kill the largest process when the sandbox holds more than this
  --on-gvisor           measure memory and kill processes in the ways that work there
  --watch-disk BYTES    kill the code when the workspace and $TMPDIR hold more than this
  --watch-growth FOLDER with --watch-disk, also count what is added to this folder of the image
  --cgroup FOLDER       learn of the memory limit's kills from the cgroups mounted here
  --cgroup-memory BYTES the memory limit of a cgroup that is out of sight
  --memory-events FD    learn of that limit's kills from this memory.events or memory.oom_control
  --processes COUNT     set RLIMIT_NPROC
  --seal                deny ptrace, namespaces, mounts, io_uring and the like, by seccomp
  --expect-memory BYTES, --expect-millicpus COUNT, --expect-processes COUNT
                        with --seal, check that the cgroups at --cgroup have this limit
  --require LIMIT       refuse to run code if those checks find that this limit does not hold
  --check-mounts        refuse to run code if a mount below a read-only one is writable
  --workspace FOLDER    make the workspace here, in a volume that --watch-disk then measures
  --canary IP:PORT      refuse to run code if this address can be reached
  --replay FILE         play the host's part from a script (see the replay extension)
  --keep MILLISECONDS   only wait this long for a guest with --kept, and end when that one does
  --kept                join the guest with --keep, as a sandbox's second process
  --landlock-fd FD      apply this Landlock ruleset to every process started
  --adopt PID           take over a forked interpreter (see the fork extension)
  --pause FD            wait to be copied before serving (see the fork extension)
  --template ...        become a template interpreter (the host writes the rest)
)";
}

Options Options::parse(const Strings& arguments) {
  Options options;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& flag = *next++;
    if (flag == "--help") {
      options.help = true;
      break;
    }
    if (bool* const chosen = flag == "--seal"           ? &options.seal
                             : flag == "--check-mounts" ? &options.checks_mounts
                             : flag == "--kept"         ? &options.kept
                             : flag == "--on-gvisor"    ? &options.on_gvisor
                                                        : nullptr) {
      *chosen = true;
      continue;
    }
    if (next == arguments.end()) throw std::runtime_error(flag + " needs a value; see --help");
    if (flag == "--template") {
      options.template_arguments.assign(next, arguments.end());
      break;
    }
    const std::string& value = *next++;
    if (flag == "--program") {
      options.programs.push_back(value);
    } else if (flag == "--system") {
      options.system_paths.push_back(value);
    } else if (flag == "--watch-growth") {
      options.image_folders.push_back(value);
    } else if (flag == "--adopt") {
      options.adopt = static_cast<pid_t>(to_number(value));
    } else if (flag == "--landlock-fd") {
      options.landlock_fd = static_cast<int>(to_number(value));
    } else if (flag == "--memory-events") {
      options.memory_events_fd = static_cast<int>(to_number(value));
    } else if (flag == "--pause") {
      options.pause_fd = static_cast<int>(to_number(value));
    } else if (uint64_t* const amount = amount_named(flag, options)) {
      *amount = to_number(value);
    } else if (flag == "--require") {
      options.required.push_back(value);
    } else if (flag == "--cgroup") {
      options.cgroup = value;
    } else if (flag == "--workspace") {
      options.workspace = value;
    } else if (flag == "--canary") {
      options.canary = value;
    } else if (flag == "--replay") {
      options.replay = value;
    } else {
      throw std::runtime_error("unknown option " + flag + "; see --help");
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
