// What the plugin says to its helper and to templates, on SOCK_SEQPACKET sockets.
#pragma once

#include <cstdint>
#include <optional>

#include "common/os.hpp"

namespace sandhost::bundled::local {

// The helper and templates take orders here.
inline constexpr int kOrdersFd = 3;
// Where the helper puts our own programs in the sandbox's root.
inline constexpr const char* kGuestPath = "/.sandhost/sandhost-guest";
inline constexpr const char* kForkLibraryPath = "/.sandhost/libsandhost-fork.so";
// The user and group that code sees itself as.
inline constexpr unsigned kSandboxId = 1000;

// The first byte of every answer. Text that says why may follow.
enum class Answer : char { done = 'y', failed = 'n', namespaces_denied = 'd' };

struct Message {
  std::string bytes;
  std::vector<Fd> fds;
};

// Returns false, with errno set, on failure.
bool send_message(int socket, std::string_view bytes, const std::vector<int>& fds, int flags = 0);
bool send_answer(int socket, Answer answer, std::string_view why = {}, int fd = -1);
// Nothing once the far end has closed.
std::optional<Message> receive_message(int socket);

struct Order {
  struct Numbers {
    uint64_t disk_bytes = 0;
    // Zero where a cgroup does the job, or there is no limit.
    uint32_t process_rlimit = 0;
    uint32_t pinned_cpus = 0;
    uint32_t first_cpu = 0;
    uint32_t landlock_abi = 0;
    // How many of the extra fds the program gets, from 3 on.
    uint32_t passed_fds = 0;
    bool is_template = false;
    // Whether the guest enforces the memory limit, for want of a cgroup.
    bool is_memory_measured = false;
    // Whether the one passed fd is the file in which the cgroup counts its kills.
    bool has_memory_events = false;
  } numbers;
  std::string workspace;
  std::string program = kGuestPath;
  Strings arguments;
  Strings environment;
  // Read-only mounts under /tmp, which the sandbox's own /tmp would otherwise hide.
  Strings kept;

  // The fds that come with an order. The extra ones are those to pass, then cgroups to join.
  enum Slot : uint8_t { answer_slot, stream_slot, first_extra_slot };

  std::string encode() const;
  static Order decode(std::string_view bytes);
};

}  // namespace sandhost::bundled::local
