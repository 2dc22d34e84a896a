#include "kit/advice.hpp"

#include <algorithm>
#include <array>
#include <csignal>

namespace sandhost::testing {

namespace {

// Explains the likely cause of a failure in any case whose name starts with `case_prefix`.
struct Advice {
  std::string_view case_prefix;
  std::string_view text;
};

// clang-format off
constexpr std::string_view kModuleFiles = "The sandbox must contain every file that these Python modules load. On Debian that includes /etc/alternatives and /etc/matplotlibrc.";
constexpr std::string_view kToolchains = "The sandbox must contain the whole of each toolchain that is on the guest's PATH, with its files in /etc. It also needs /dev/fd, and a $TMPDIR in which programs can run.";
constexpr std::string_view kToolFifos =
    "Calls to tools cross in FIFOs under $TMPDIR, which must allow FIFOs and programs. The tools' "
    "commands need /bin/sh, dd and head.";
constexpr std::string_view kUsage = "The guest measures usage in /proc, so it must be able to read the entries of the code's processes there.";
// Specific entries come before general ones, because the first that matches is used.
constexpr auto kAllAdvice = std::to_array<Advice>({
    {"Buffers.", "The host pauses a guest by sending it nothing, so the stream can be idle for a long time. The stream must stay open while it is idle, and carry every byte unchanged."},

    {"Changes.FilesOutside", "$HOME must be a writable folder of the sandbox's own, beside the working folder."},
    {"Changes.", "The working folder must start empty, on a file system that keeps permissions."},
    {"SessionChanges.", "The guest missed a change to a file. It must be able to read the fds and mappings of the code's processes in /proc. If the sandbox's kernel is emulated, tell the guest so with its flag for that."},
    {"FileCalls.", "File calls reach what the code can. $HOME must be writable, /usr and /etc must be read-only, and /etc/passwd must exist."},

    {"Claims.EveryName", "`probe` reported an ability or a limit that <sandhost/plugin.h> does not name. Check its spelling."},
    {"Claims.AnOwnRoot", "The plugin claims own_root, but the code shares paths with the host. Give each sandbox its own root file system and its own /tmp, or drop the claim."},
    {"Claims.MemoryHolds", "The plugin claims the memory limit, but the guest cannot measure memory when a policy hides /proc. Pass the guest `--require memory`, so that it refuses to run code."},
    {"Claims.NetworkRules", "The guest could not set up the policy's proxy, for which it listens on 127.0.0.1 and writes under /tmp. Bring the loopback interface up and make /tmp writable, or drop the loopback claim."},
    {"Claims.", "The host must refuse a limit that the plugin does not claim. Do not set allow_unenforced in the config under test."},

    {"Denials.", "The guest could not tell which process made a network request. The guest must be able to read /proc/net/tcp, and the entries and fds of the code's processes in /proc."},

    {"FullDisk.", "Running out of room for files cost a session its state. Size a tmpfs by <sandhost/file_room.hpp>, or pass the guest --watch-disk, and let the guest learn the memory limit from --watch-memory, --cgroup or --cgroup-memory. The guest must be able to set the resource limits of the code's processes."},

    {"Isolation.TheCallersFiles", "The code reached one of the host's files. Mount only the system's folders in a sandbox, and mount them read-only."},
    {"Isolation.TheSystem", "The code wrote outside its working and temporary folders, or read one of the machine's secrets. Make / read-only, and expose only the files in /etc and /dev that programs need."},
    {"Isolation.TheCallersEnv", "The code could see the host's environment variables or fds. Start the guest with a fresh environment, and with every fd above 2 closed."},
    {"Isolation.TheHostsListeners", "The code connected to one of the host's sockets. A sandbox must have no network: give it its own network namespace, or no network device. Pass the guest --seal to block vsock."},
    {"Isolation.OtherProcesses", "The code could see or signal a process outside the sandbox, or tamper with the guest. Give the sandbox its own pid namespace, and pass the guest --seal. Claim hidden_guest only if the code cannot list /proc/GUEST/fd."},
    {"Isolation.NorCanASibling", "One sandbox reached another's processes or files; or the plugin claims own_pids, but /proc lists more than the code and a guest named sandhost-guest. Sandboxes must not share a pid namespace or a writable folder."},
    {"Isolation.CodeHasNoPrivilege", "The code runs as root, inside the sandbox or outside it, or can gain privileges. Even when the host is root, start the guest as an ordinary user with no capabilities and an empty bounding set (setpriv --bounding-set=-all). Also pass the guest --seal."},
    {"Isolation.LogsHold", "The log contained code or the value of an environment variable. Do not log anything that passes over the stream."},
    {"Isolation.", "The guest keeps file operations inside its working folder. Start the guest in an empty folder that is separate from $TMPDIR."},

    {"Limit.Memory", "The plugin claims the memory limit, but the limit did not hold. Either enforce memory_bytes and report the kills from `inspect`, or give the sandbox its own network and IPC namespaces and pass the guest --watch-memory and --seal. Otherwise drop the claim."},
    {"Limit.Processes", "The plugin claims the processes limit, but the limit did not hold. Either enforce it with a cgroup, or give each sandbox its own user or user namespace and pass the guest --processes. Otherwise drop the claim."},
    {"Limit.Disk", "The plugin claims the disk limit, but the limit did not hold. Either limit the combined size of the working and temporary folders, or pass the guest --watch-disk. Otherwise drop the claim."},
    {"Limit.Cpus", "The plugin claims the cpus limit, but the limit did not hold. Enforce millicpus in a way that the code cannot undo, such as a cgroup, or drop the claim."},
    {"Limit.TheOutputCap", "Output was lost or late. The stream must carry every byte unchanged, so do not pass it through a terminal."},
    {"Limit.ReturnedFiles", "The working folder must be able to hold a sparse file of 300 MiB."},
    {"Limit.", "Code kept running after it was stopped. Every process in a sandbox must end when the guest does, and `destroy` must wait until they have. A pid namespace with the guest as its first process does both."},

    {"Lifetime.NothingFromOneRun", "A run saw something that an earlier run left. Each sandbox needs a new, empty working folder and temporary folder."},
    {"Lifetime.SandboxesShare", "Sandboxes began with the same random state. Give each copy of a template fresh entropy."},
    {"Lifetime.APreload", "When a template fails to start, the plugin must pass the template's standard error to `explain`. Python must also be on the guest's PATH."},
    {"Lifetime.Preloading", "The plugin must start a template with the arguments and the environment that the host gives."},
    {"Lifetime.DeadPooled", "The test killed sandboxes, and the host did not notice. The stream must close when its sandbox dies, so close the plugin's copy of the guest's end."},
    {"Lifetime.CodeThatMay", "The test killed a sandbox, and the host did not notice. The stream must close when its sandbox dies, so close the plugin's copy of the guest's end."},
    {"Lifetime.AKilledHost", "Something outlived a host that was killed. `destroy` cannot run in that case, so use resources that the kernel removes along with the guest, such as a tmpfs in its mount namespace, and remove any others in the gc extension."},
    {"Lifetime.CodeStops", "The guest exits when its host stops sending heartbeats. The whole sandbox must end when the guest does."},
    {"Lifetime.Closing", "When `destroy` returns, every process of the sandbox must have ended and been reaped."},
    {"Lifetime.", "`destroy` must remove everything that `create` made, even deeply nested or unreadable folders, and must not return until it is gone."},

    {"Operations.ATerminal", "The plugin claims terminal, but a terminal did not work. Give the sandbox /dev/ptmx and its own /dev/pts, or drop the claim."},
    {"Operations.APort", "The plugin claims loopback, but a port could not be reached. Give the sandbox its own loopback interface and bring it up, or drop the claim."},
    {"Operations.", "The working folder must belong to the code's user, on a file system that supports links, permissions and FIFOs. $HOME must be writable, and the image needs sh and coreutils."},

    {"Resumption.Nothing", "The plugin offers resume/1, but a broken stream was not replaced. The stream must close when its process exits, and `resume` must start the guest's program with --resume in the same sandbox."},
    {"Resumption.", "The plugin offers resume/1, so it must start the guest with --resumable or --detached, in a network namespace of the sandbox's own."},

    {"Saving.", "A session is saved by its guest. $HOME must be writable and start empty, and the code must be able to fork and to pass an fd over a Unix socket."},

    {"Script.Sockets", "The plugin claims loopback, but a connection to localhost failed. Give the sandbox its own loopback interface, bring it up, and put localhost in /etc/hosts. Otherwise drop the claim."},
    {"Script.Multiprocessing", "The plugin claims own_root, so multiprocessing must work. Give the sandbox a writable /dev/shm."},
    {"Script.Numpy", kModuleFiles},
    {"Script.APlot", kModuleFiles},
    {"Script.IsTheMain", "The working folder must start empty, and belong to the code's user."},
    {"Script.Large", "The stream must carry any amount of data unchanged, in both directions at once."},
    {"Script.", "A run must behave as it does outside a sandbox. The sandbox needs python3 and bash on the guest's PATH, /proc, a writable $TMPDIR, and /dev with null, urandom and stderr."},

    {"Cells.APlot", kModuleFiles},
    {"Cells.RichValues", kModuleFiles},
    {"Cells.OutputNever", "The host calls `create` and `destroy` from many threads at once. Protect the state that they share with a lock, and open every fd close-on-exec."},
    {"Cells.", "A session's interpreter must outlive each run. The guest must be able to find the code's processes in /proc and signal them, and the sandbox must last until its stream closes."},
    {"IPythonCells.", "The sandbox must see the files of IPython and its dependencies. A backend that forks is asked for a second template, so it must keep two at once."},
    {"PlainCells.", "A session's `env` must reach its interpreter, and the sandbox needs a shell."},
    {"AnyCells.", "An interpreter must go on running while no request is under way, so the sandbox must not be frozen between runs."},

    {"Box.", "The plugin claims mnt_data only if /mnt/data is a symlink to the working folder. $HOME must be writable."},
    {"BoxSize.", "The plugin claims own_size or own_size_files, but the code saw another size than its limits. Tell the guest the limits with the flags in <sandhost/guest.h>, or drop the claim."},
    {"BoxSanitizers.", "A sanitizer must be able to read /proc/self, and to reserve terabytes of address space. Mount /proc, and do not set RLIMIT_AS."},
    {"Packages.", "pip and npm install under $TMPDIR, which must be writable and allow programs to run."},
    {"CommandChanges.", "The working folder must be on a file system that keeps modification times."},
    {"UsageOfRuns.", kUsage},
    {"UsageOfCells.", kUsage},
    {"BashCells.", kToolchains},
    {"BuildStep.", kToolchains},
    {"JavaScriptCells.", kToolchains},
    {"JavaScriptRuns.", kToolchains},
    {"Quick/Compiled.", kToolchains},
    {"RCells.", kToolchains},
    {"RRuns.", kToolchains},
    {"Slow/Compiled.", kToolchains},
    {"TypeScriptCells.", kToolchains},
    {"TypeScriptRuns.", kToolchains},

    {"Tools.", kToolFifos},
    {"ToolsAnywhere.", kToolFifos},

    {"UnderLoad.", "The plugin claims host_cpus, but load made code time out. The guest must be able to read each thread's schedstat in /proc."},
    {"Slow.", "The stream must stay open while the code is silent for minutes. Keep the connection to the engine alive."},
});
// clang-format on

}  // namespace

std::string_view advice_on_case(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kAllAdvice, [&](const Advice& each) { return name.starts_with(each.case_prefix); });
  return found == kAllAdvice.end() ? std::string_view() : found->text;
}

std::string_view advice_on_ending(const Ending& ending) {
  if (ending.cause == Ending::Cause::timed_out) {
    return "Every call must return: poll `cancel_fd` in each wait, give up after `timeout_ms`, and "
           "kill what does not exit. If the engine is only slow, raise --timeout. To see where it "
           "waits, run this command under gdb with --in-process and --filter.";
  }
  if (ending.cause == Ending::Cause::exited) {
    return "A plugin runs in the host's process, so it must never call `exit`. Return an error "
           "code, and say why with `explain`.";
  }
  if (ending.number == SIGKILL) {
    return "Either the machine ran out of memory, or the plugin signalled its own process. Check "
           "that it never passes `kill` a pid of zero.";
  }
  return "A plugin runs in the host's process, so its crash ends the program that embeds the host. "
         "To see where it crashes, run this command under gdb with --in-process and --filter.";
}

std::string_view advice_on_leaks() {
  return "A resource was still there after the host closed. `destroy` must end and reap every "
         "process, and remove every file and mount. `create` must close its copy of the guest's "
         "end of the stream, and `close` must join the plugin's threads.";
}

}  // namespace sandhost::testing
