#include "kit/advice.hpp"

#include <vector>

namespace sandhost::testing {

std::span<const Advice> all_advice() {
  // clang-format off
  constexpr std::string_view kShowModules = "The sandbox must show all that the modules load. On Debian that includes /etc/alternatives and /etc/matplotlibrc.";
  static const std::vector<Advice> kAll{
      {"Buffers.", "The host pauses a guest by sending it no credit. The stream must carry every byte unchanged, and stay open while it is silent."},

      {"Claims.EveryName", "`probe` reported an ability or a limit that <sandhost/plugin.h> does not name. Check its spelling."},
      {"Claims.AnOwnRoot", "The plugin claims own_root, but the code shares paths with the host. Give each sandbox a root and a /tmp of its own, or drop the claim."},
      {"Claims.MemoryHolds", "The plugin claims the memory limit, but a policy that hides /proc blinds the guest's measuring. Pass the guest --require, so that it refuses to start."},
      {"Claims.NetworkRules", "The guest could not serve the policy's proxy. It listens on 127.0.0.1 and writes under /tmp: bring the loopback up and make /tmp writable, or drop the claim to loopback."},
      {"Claims.", "What a plugin does not claim must be refused. Do not set allow_unenforced in the config under test."},

      {"Denials.", "The guest could not tell which process made a request. It must be able to read the code's processes and their fds in /proc, and /proc/net/tcp."},

      {"Isolation.TheCallersFiles", "The code reached a file of the host's. Show a sandbox only the system's folders, and those read-only."},
      {"Isolation.TheSystem", "The code wrote outside its working and temporary folders, or read a secret of the machine. Make / read-only, and show only the files in /etc and /dev that programs need."},
      {"Isolation.TheCallersEnv", "The host's variables or fds reached the code. Start the guest with an environment of your own, and close every fd above 2 for it."},
      {"Isolation.TheHostsListeners", "The code reached a socket of the host's. A sandbox must have no network: give it a namespace of its own, or no device. The guest's --seal closes vsock."},
      {"Isolation.OtherProcesses", "The code could see or signal a process outside, or tamper with the guest. Give it its own pids, and pass the guest --seal. Claim hidden_guest only if /proc/GUEST/fd is closed to it."},
      {"Isolation.NorCanASibling", "One sandbox reached another's process or files, or own_pids is claimed and /proc lists more than the code and a guest named sandhost-guest. Share no pids and no writable folder."},
      {"Isolation.CodeHasNoPrivilege", "The code is root, inside or outside, or can gain privilege. Start the guest as an ordinary user with no capabilities, not even in its bounding set (setpriv --bounding-set=-all), even when the host is root, and pass it --seal."},
      {"Isolation.LogsHold", "The log held code or a variable's value. Log nothing that passes on the stream."},
      {"Isolation.", "The guest confines paths to its working folder. Start it in an empty folder that is apart from $TMPDIR."},

      {"Limit.Memory", "The plugin claims the memory limit. Enforce memory_bytes and count its kills in `inspect`, or pass the guest --watch-memory and --seal in network and IPC namespaces of its own, or drop the claim."},
      {"Limit.Processes", "The plugin claims the processes limit. Enforce it with a cgroup, or give each sandbox its own user or user namespace and pass the guest --processes, or drop the claim."},
      {"Limit.Disk", "The plugin claims the disk limit. Bound the working and temporary folders together, or pass the guest --watch-disk, or drop the claim."},
      {"Limit.Cpus", "The plugin claims the cpus limit. Enforce millicpus in a way that the code cannot undo, such as a cgroup, or drop the claim."},
      {"Limit.TheOutputCap", "Output was lost or late. The stream must carry every byte unchanged, with no terminal between."},
      {"Limit.ReturnedFiles", "The working folder must be able to hold a sparse file of 300 MiB."},
      {"Limit.", "Code went on after it was stopped. Every process in a sandbox must end when the guest does, and `destroy` must wait for that. A pid namespace with the guest as its first process does both."},

      {"Lifetime.NothingFromOneRun", "A run saw what an earlier one left. Each sandbox needs a new, empty working folder and temporary folder."},
      {"Lifetime.SandboxesShare", "Sandboxes began with the same random state. Give each copy of a template fresh entropy."},
      {"Lifetime.APreload", "A template that fails must be explained with its standard error, and Python must be on the guest's PATH."},
      {"Lifetime.Preloading", "A template must get the arguments and the environment that the host gives."},
      {"Lifetime.DeadPooled", "The test killed sandboxes, and the host did not learn of it. The stream must close when its sandbox dies, so keep no copy of the guest's end."},
      {"Lifetime.CodeThatMay", "The test killed a sandbox, and the host did not learn of it. The stream must close when its sandbox dies, so keep no copy of the guest's end."},
      {"Lifetime.AKilledHost", "Something outlived a host that was killed, when `destroy` cannot run. Use only what the kernel removes with the guest, such as a tmpfs in its namespace, or remove the rest in the gc extension."},
      {"Lifetime.CodeStops", "The guest exits when its host falls silent, and the whole sandbox must end with it."},
      {"Lifetime.Closing", "When `destroy` returns, every process of the sandbox must have ended and been reaped."},
      {"Lifetime.", "`destroy` must remove all that `create` made, even folders that are deep or unreadable, and wait until it is gone."},

      {"Operations.ATerminal", "The plugin claims terminal. Give the sandbox /dev/ptmx and a /dev/pts of its own, or drop the claim."},
      {"Operations.APort", "The plugin claims loopback. Bring up a loopback of the sandbox's own, or drop the claim."},
      {"Operations.", "The working folder must be an ordinary file system that the code owns, with links, modes and fifos. $HOME must be writable, and the image needs sh and coreutils."},

      {"Script.Sockets", "The plugin claims loopback. Bring up a loopback of the sandbox's own, with localhost in /etc/hosts, or drop the claim."},
      {"Script.Multiprocessing", "The plugin claims own_root, so Python needs a writable /dev/shm."},
      {"Script.Numpy", kShowModules},
      {"Script.APlot", kShowModules},
      {"Script.IsTheMain", "The working folder must start empty, and belong to the code's user."},
      {"Script.Large", "The stream must carry any amount both ways at once, unchanged."},
      {"Script.", "A run must behave as it does outside. Give the guest python3 and bash on its PATH, /dev with null, urandom and stderr, /proc, and a writable $TMPDIR."},

      {"Cells.APlot", kShowModules},
      {"Cells.RichValues", kShowModules},
      {"Cells.OutputNever", "`create` and `destroy` are called from many threads at once. Guard what they share, and open every fd close-on-exec."},
      {"Cells.", "A session's interpreter must outlive each run. The guest needs to signal the code's processes and find them in /proc, and the sandbox must last until its stream closes."},
      {"Slow.", "The stream must stay open through minutes of silence. Keep the engine's connection alive."},
  };
  // clang-format on
  return kAll;
}

std::string_view advice_on_leaks() {
  return "Something was left after the host closed. `destroy` must end and reap every process, and "
         "remove every file and mount. `create` must close its copy of the guest's end of the "
         "stream, and `close` must join its threads.";
}

}  // namespace sandhost::testing
