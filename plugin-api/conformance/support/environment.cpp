#include "support/environment.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace sandhost::testing {
namespace {

constexpr rlim_t kOuterProcessCap = 6000;

std::filesystem::path make_folder(const std::string& prefix) {
  std::string path =
      std::filesystem::canonical(std::filesystem::temp_directory_path()) / (prefix + "XXXXXX");
  if (!::mkdtemp(path.data())) throw std::runtime_error("cannot make " + path);
  std::filesystem::permissions(path,
                               std::filesystem::perms::all | std::filesystem::perms::sticky_bit);
  return path;
}

}  // namespace

TestProcess::TestProcess() : folder_(make_folder("conformance-")) {
  ::setenv("TMPDIR", folder_.c_str(), 1);
  ::setenv("XDG_CONFIG_HOME", folder_.c_str(), 1);
  ::setenv("XDG_STATE_HOME", folder_.c_str(), 1);
  ::unsetenv("SANDHOST_CONFIG");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  rlimit limit{};
  ::getrlimit(RLIMIT_NPROC, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, kOuterProcessCap);
  ::setrlimit(RLIMIT_NPROC, &limit);
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  // ThreadSanitizer starts a background thread when the process creates its first thread. That must
  // happen before any test does so, or the leak check would report it.
  std::thread([] {}).join();
}

TestProcess::~TestProcess() {
  // A plugin that crashed may have left a mount here, whose files are not the test's to remove.
  const std::string name = "/" + folder_.filename().string() + "/";
  if (read_text("/proc/self/mounts").find(name) != std::string::npos) {
    std::cerr << "sandhost: a mount is left in " << folder_
              << "; unmount it and remove the folder\n";
    return;
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

ScratchFolder::ScratchFolder() : path_(make_folder("scratch-")) {}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchFolder::write(const std::string& name, const std::string& content) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  std::ofstream(path_ / name, std::ios::binary) << content;
  std::filesystem::permissions(path_ / name, std::filesystem::perms::others_read,
                               std::filesystem::perm_options::add);
  return path_ / name;
}

std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::filesystem::path build_tree() {
  // The search starts from libsandhost, because the running program may be a Python interpreter.
  Dl_info library{};
  ::dladdr(::dlsym(RTLD_DEFAULT, "sandhost_version"), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path().parent_path();
}

pid_t start_program(std::vector<std::string> arguments, const std::string& output_file) {
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](std::string& each) { return each.data(); });
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output_file.c_str(),
                                     O_WRONLY | O_CREAT, 0644);
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, pointers[0], &actions, nullptr, pointers.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start " + arguments[0]);
  return pid;
}

void reap_children() {
  while (::wait(nullptr) > 0) {
  }
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(90);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace sandhost::testing
