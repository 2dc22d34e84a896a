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
std::vector<pid_t> descendants();
// Those whose command line holds `text`.
std::vector<pid_t> descendants_with(const std::string& text);
// The processes, threads, fds, mounts, cgroups and files that this process has now.
std::vector<std::string> belongings(pid_t cgroup_owner = 0);
// Whether it comes true within a generous while.
bool eventually(const std::function<bool()>& condition);

}  // namespace sandhost::testing
