// Builds the guest's command line. <sandhost/guest.h> says what each flag means.
#pragma once

#include <sandhost/guest.h>
#include <sandhost/plugin.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::plugin {

// A command line under construction. Each method appends the flag of the same name, copies its
// argument, and returns *this:
//
//   GuestCommand command("/sandhost-guest");
//   command.seal().watch_memory(spec.memory_bytes);
//   start(command.arguments());
class GuestCommand {
 public:
  // Starts with the guest's path as the sandbox sees it.
  explicit GuestCommand(std::string path) : arguments_{std::move(path)} {}
  // Starts with no path, for a list of flags alone.
  GuestCommand() = default;
  // Continues a command line that has been begun elsewhere.
  static GuestCommand continuing(std::vector<std::string> arguments) {
    GuestCommand command;
    command.arguments_ = std::move(arguments);
    return command;
  }

  // Returns the whole command line, which starts with the guest's path.
  const std::vector<std::string>& arguments() const { return arguments_; }

  // These flags describe the sandbox.
  GuestCommand& program(std::string_view mapping) { return add(SANDHOST_GUEST_PROGRAM, mapping); }
  GuestCommand& system(std::string_view path) { return add(SANDHOST_GUEST_SYSTEM, path); }
  GuestCommand& workspace(std::string_view folder) { return add(SANDHOST_GUEST_WORKSPACE, folder); }
  GuestCommand& on_gvisor() { return add(SANDHOST_GUEST_ON_GVISOR); }
  GuestCommand& emulated() { return add(SANDHOST_GUEST_EMULATED); }
  GuestCommand& dumpable() { return add(SANDHOST_GUEST_DUMPABLE); }
  GuestCommand& link(std::string_view path) { return add(SANDHOST_GUEST_LINK, path); }

  // These flags show code the sandbox's size.
  GuestCommand& show_memory(uint64_t bytes) { return add(SANDHOST_GUEST_SHOW_MEMORY, bytes); }
  GuestCommand& show_cpus(uint64_t count) { return add(SANDHOST_GUEST_SHOW_CPUS, count); }
  GuestCommand& first_cpu(uint64_t index) { return add(SANDHOST_GUEST_FIRST_CPU, index); }
  GuestCommand& size_calls(int fd) { return add(SANDHOST_GUEST_SIZE_CALLS, std::to_string(fd)); }
  GuestCommand& size_files(int fd) { return add(SANDHOST_GUEST_SIZE_FILES, std::to_string(fd)); }

  // These flags set limits that the guest enforces.
  GuestCommand& watch_memory(uint64_t bytes) { return add(SANDHOST_GUEST_WATCH_MEMORY, bytes); }
  GuestCommand& watch_disk(uint64_t bytes) { return add(SANDHOST_GUEST_WATCH_DISK, bytes); }
  GuestCommand& watch_growth(std::string_view folder) {
    return add(SANDHOST_GUEST_WATCH_GROWTH, folder);
  }
  GuestCommand& storage(std::string_view place) { return add(SANDHOST_GUEST_STORAGE, place); }
  GuestCommand& processes(uint64_t count) { return add(SANDHOST_GUEST_PROCESSES, count); }
  GuestCommand& seal() { return add(SANDHOST_GUEST_SEAL); }
  GuestCommand& landlock_fd(int fd) { return add(SANDHOST_GUEST_LANDLOCK_FD, std::to_string(fd)); }

  // These flags describe limits that a cgroup enforces.
  GuestCommand& cgroup(std::string_view folder) { return add(SANDHOST_GUEST_CGROUP, folder); }
  GuestCommand& cgroup_memory(uint64_t bytes) { return add(SANDHOST_GUEST_CGROUP_MEMORY, bytes); }
  GuestCommand& memory_events(int fd) {
    return add(SANDHOST_GUEST_MEMORY_EVENTS, std::to_string(fd));
  }

  // These flags check that the engine did what it was asked.
  GuestCommand& expect_memory(uint64_t bytes) { return add(SANDHOST_GUEST_EXPECT_MEMORY, bytes); }
  GuestCommand& expect_millicpus(uint64_t count) {
    return add(SANDHOST_GUEST_EXPECT_MILLICPUS, count);
  }
  GuestCommand& expect_processes(uint64_t count) {
    return add(SANDHOST_GUEST_EXPECT_PROCESSES, count);
  }
  GuestCommand& check_mounts() { return add(SANDHOST_GUEST_CHECK_MOUNTS); }
  GuestCommand& canary(std::string_view address) { return add(SANDHOST_GUEST_CANARY, address); }
  // Appends --require once for each SANDHOST_LIMIT_* bit in `limits` that the guest can check.
  GuestCommand& require(uint32_t limits) {
    if (limits & SANDHOST_LIMIT_MEMORY) add(SANDHOST_GUEST_REQUIRE, "memory");
    if (limits & SANDHOST_LIMIT_CPUS) add(SANDHOST_GUEST_REQUIRE, "cpus");
    if (limits & SANDHOST_LIMIT_PROCESSES) add(SANDHOST_GUEST_REQUIRE, "processes");
    if (limits & SANDHOST_LIMIT_DISK) add(SANDHOST_GUEST_REQUIRE, "disk");
    return *this;
  }

  // These flags are for engines that attach the stream to a second process.
  GuestCommand& keep(std::chrono::milliseconds timeout) {
    return add(SANDHOST_GUEST_KEEP, std::to_string(timeout.count()));
  }
  GuestCommand& kept() { return add(SANDHOST_GUEST_KEPT); }

  // These flags are for engines whose streams can break.
  GuestCommand& resumable() { return add(SANDHOST_GUEST_RESUMABLE); }
  GuestCommand& detached(std::chrono::milliseconds timeout) {
    return add(SANDHOST_GUEST_DETACHED, std::to_string(timeout.count()));
  }
  GuestCommand& attach() { return add(SANDHOST_GUEST_ATTACH); }
  GuestCommand& resume() { return add(SANDHOST_GUEST_RESUME); }
  GuestCommand& guard(std::string_view path) { return add(SANDHOST_GUEST_GUARD, path); }

  // These flags are for places that the plugin did not make.
  GuestCommand& survey() { return add(SANDHOST_GUEST_SURVEY); }
  GuestCommand& unset(std::string_view name) { return add(SANDHOST_GUEST_UNSET, name); }
  GuestCommand& supervise() { return add(SANDHOST_GUEST_SUPERVISE); }
  GuestCommand& scratch(std::string_view what) { return add(SANDHOST_GUEST_SCRATCH, what); }

  // These flags are for the replay and fork extensions.
  GuestCommand& replay(std::string_view file) { return add(SANDHOST_GUEST_REPLAY, file); }
  GuestCommand& adopt(int pid) { return add(SANDHOST_GUEST_ADOPT, std::to_string(pid)); }
  GuestCommand& pause(int fd) { return add(SANDHOST_GUEST_PAUSE, std::to_string(fd)); }
  // Appends the host's arguments from a sandhost_template_spec. No flag may follow them.
  GuestCommand& template_arguments(const std::vector<std::string>& from_host) {
    arguments_.insert(arguments_.end(), from_host.begin(), from_host.end());
    return *this;
  }

 private:
  GuestCommand& add(std::string_view word) {
    arguments_.emplace_back(word);
    return *this;
  }
  GuestCommand& add(const char* flag, std::string_view value) { return add(flag).add(value); }
  GuestCommand& add(const char* flag, uint64_t value) { return add(flag, std::to_string(value)); }

  std::vector<std::string> arguments_;
};

}  // namespace sandhost::plugin
