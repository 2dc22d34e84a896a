// Finds the processes and other resources that a host has, so that a test can kill a sandbox or
// check that nothing was leaked.
//
// Wherever a function takes `host`, that is the pid of the process that owns the sandboxes. Zero
// means the calling process.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace sandhost::testing {

// Tells the suite how to find a backend's sandboxes from outside them.
struct SandboxLookup {
  // The program given by --witness, or empty. It takes a host's pid, and prints the id of each
  // object that the host has in the backend's engine. Every process of a sandbox has one of these
  // ids in the path of its cgroup, or in the source of one of its mounts.
  std::string witness;
  // The text given by --sandbox-process. It selects, as for processes_running(), the process that a
  // test kills in order to kill a sandbox.
  std::string sandbox_process = "sandhost-guest --";
};

// Returns the process-wide settings. main() fills them in before the first test.
SandboxLookup& sandbox_lookup();

// Returns the ids of the host's objects in the engine, or nothing if there is no witness program.
// Throws std::runtime_error if the witness fails.
std::vector<std::string> engine_objects(pid_t host = 0);

// Returns the children of a process.
std::vector<pid_t> children_of(pid_t parent);

// Returns all descendants of the calling process.
std::vector<pid_t> descendants();

// Returns the processes whose command line contains `text`, from among this process's descendants
// and the host's processes in the engine. A sandbox with its own kernel hides its processes.
std::vector<pid_t> processes_with(const std::string& text, pid_t host = 0);

// Like processes_with(), but `text` must begin within the first word of the command line. This
// leaves out wrappers, which have the program's name only among their arguments.
std::vector<pid_t> processes_running(const std::string& text, pid_t host = 0);

// Returns a sorted list that describes this process's descendants, threads, fds, mounts and
// temporary files, and the host's cgroups. The difference between two lists shows what leaked.
std::vector<std::string> list_resources(pid_t host = 0);

// Returns text for a failure message. It lists the host's objects in the engine, their processes
// and this process's descendants, with each process's state, age, command line and cgroup.
std::string describe_what_is_left(pid_t host = 0);

}  // namespace sandhost::testing
