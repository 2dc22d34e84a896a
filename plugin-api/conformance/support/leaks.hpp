#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace sandhost::testing {

// Call once, first. Orphans then stay this process's descendants, temporary files go to a folder of
// its own, and a fork loop that got loose would meet an outer cap.
class TestProcess {
 public:
  TestProcess();
  TestProcess(const TestProcess&) = delete;
  TestProcess& operator=(const TestProcess&) = delete;
  ~TestProcess();

 private:
  std::filesystem::path folder_;
};

// A folder that any user may read, and that goes when this does.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

std::string read_text(const std::filesystem::path& path);
// The folder with bin/ and lib/.
std::filesystem::path build_tree();
pid_t start_program(std::vector<std::string> arguments, const std::string& output_file);

// How to see a backend's sandboxes from outside.
struct Outside {
  // --witness: a program that takes a host's pid, and prints the id of each thing that this host
  // has in the backend's engine. A sandbox's processes have one of those in their cgroup's path.
  std::string witness;
  // --sandbox-process: for `processes_running`, the process whose death is a sandbox's.
  std::string sandbox_process = "sandhost-guest --";
};
Outside& outside();

// In these, `host` is the process that the sandboxes belong to, and zero is this one.
std::vector<std::string> engine_objects(pid_t host = 0);
std::vector<pid_t> descendants();
// Descendants and processes in the engine whose command line holds `text`. The code's own processes
// do not show where a sandbox has a kernel of its own.
std::vector<pid_t> processes_with(const std::string& text, pid_t host = 0);
// Those whose command line has `text` from within its first word, and so are not wrappers of it.
std::vector<pid_t> processes_running(const std::string& text, pid_t host = 0);
// The processes, threads, fds, mounts, cgroups and files that this process has now.
std::vector<std::string> belongings(pid_t host = 0);

// For a failure's message: the host's objects in the engine, and each of their processes and of
// this one's descendants, with its state, age, command line and cgroup.
std::string describe_what_is_left(pid_t host = 0);

// Whether it comes true within a generous while.
bool eventually(const std::function<bool()>& condition);

}  // namespace sandhost::testing
