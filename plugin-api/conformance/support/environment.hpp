// Sets up the process that runs the tests, and gives the tests temporary folders, child processes
// and a way to wait for a condition.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace sandhost::testing {

// Prepares this process for running tests. Create one instance in main(), before any other thread.
//
// The process becomes a subreaper, so that the leak check still finds orphans. Its temporary files
// go to a private folder, which the destructor removes. The user's own sandhost config is ignored,
// and RLIMIT_NPROC is lowered in case a test's fork loop escapes its sandbox's limit.
class TestProcess {
 public:
  TestProcess();
  TestProcess(const TestProcess&) = delete;
  TestProcess& operator=(const TestProcess&) = delete;
  ~TestProcess();

 private:
  std::filesystem::path folder_;
};

// Owns a temporary folder that every user may read and write. The destructor removes the folder
// with its contents.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

  // Writes a world-readable file at the relative path `name`, creating any missing folders, and
  // returns the file's absolute path.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

// Returns the content of a file, or an empty string if the file cannot be read.
std::string read_text(const std::filesystem::path& path);

// Returns the build or installation folder that holds sandhost's bin/ and lib/.
std::filesystem::path build_tree();

// Starts a program with no input and with its standard output in `output_file`. The caller must
// reap the returned process. Throws std::runtime_error if the program cannot be started.
pid_t start_program(std::vector<std::string> arguments, const std::string& output_file);

// Waits for every child to exit, including the orphans that this process has adopted.
void reap_children();

// Polls `condition` until it is true. Returns false if it is still false after 90 seconds.
bool eventually(const std::function<bool()>& condition);

}  // namespace sandhost::testing
