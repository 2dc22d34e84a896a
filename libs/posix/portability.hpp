// All that the host, the command line and the plugins' common code need beyond POSIX.
//
// portability.cpp implements this header for Linux, and a port to another system replaces that one
// file. tests/python/test_layout.py checks that those parts make no such call themselves.
#pragma once

#include <netinet/in.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::inline posix {

// ---- Making fds ----
//
// Each new fd is close-on-exec from the start. A failure sets errno, and gives false or an empty
// Fd.

// `flags` is zero or O_NONBLOCK.
bool open_pipe(std::array<int, 2>& ends, int flags);
bool open_socket_pair(std::array<int, 2>& ends, int type);
// Makes a stream socket. `flags` is zero or O_NONBLOCK.
Fd open_stream_socket(int family, int flags);
Fd accept_connection(int listener);

// ---- Sockets ----

// These two functions send what the socket has room for. They never block or raise SIGPIPE, and
// return what send(2) does.
ssize_t send_some(int socket, std::string_view bytes);
ssize_t send_some(int socket, std::span<iovec> parts);

// Makes a TCP socket give up connecting after `syn_retries`, and fail once its peer has been dead
// for `seconds`.
void detect_dead_peer(int socket, int syn_retries, int seconds);

// What the kernel says about one end of a TCP connection on this machine.
struct TcpEnd {
  bool is_connected = false;
  uid_t user = 0;
};
// Looks up the socket at `from` that is connected to `to`, without blocking. Returns nothing if the
// kernel does not answer. An IPv6 socket with an IPv4-mapped address is found too.
std::optional<TcpEnd> look_up_tcp_end(const sockaddr_in& from, const sockaddr_in& to);
// Does the same by reading the kernel's whole table, which is slow but works on every kernel.
std::optional<TcpEnd> search_for_tcp_end(const sockaddr_in& from, const sockaddr_in& to);

// ---- Files ----

// Makes a file with no name that holds `content`, and is positioned at its start. Throws
// std::system_error.
Fd make_unnamed_file(std::string_view content = {});

// Makes a file in `folder` that has no name until link_file() gives it one, and so leaves nothing
// behind if this process is killed. The result is empty if the file system cannot do that.
Fd make_unlinked_file(int folder);
// Returns false, with errno set, on failure. It never replaces a file.
bool link_file(const Fd& file, int folder, const std::string& name);

// Opens the folder `name` in `parent` for reading, without following a symlink. On failure, the
// result is empty and errno is set.
Fd open_subfolder(int parent, const std::string& name);

// Returns the sorted names in a folder that is open for reading, without "." and "..". The result
// is empty on failure. The call moves the fd's offset, so two threads must not list one fd at once.
Strings list_folder(int folder);

// These return a file's mtime and ctime, and the time that a file would get if it changed now. Each
// is in nanoseconds since the epoch. The last advances only every few milliseconds.
int64_t modified_ns(const struct stat& status);
int64_t changed_ns(const struct stat& status);
int64_t file_clock_ns();

// Reserves disk space for `bytes` at `offset` without changing the file's size. Returns false, with
// errno set, on failure.
bool reserve_space(int file, off_t offset, size_t bytes);

// These lock one byte of a file, and test whether another holds that lock. A lock belongs to the
// open file and not to the process. On failure, lock_byte() returns false with errno set.
enum class ByteLock : uint8_t { try_to_take, wait_to_take, release };
bool lock_byte(int file, off_t offset, ByteLock action);
bool is_byte_locked(int file, off_t offset);

// The times are in nanoseconds since the epoch. A file system may not record the time of birth.
struct FileStatus {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t born = 0;
  uint64_t changed = 0;
  bool is_folder = false;
};
// Follows symlinks, and returns all zeros if the path does not exist.
FileStatus file_status(const std::string& path);

// Returns whether `path` is on a file system that another machine can change without this kernel's
// knowledge.
bool is_on_network(const std::string& path);
bool is_on_network(int file);
// Returns whether a write through a memory mapping can leave the times of a file unchanged on this
// file system, even if it is the mapping's first.
bool hides_mapped_writes(int file);

// The kernel's notices of changes in folders.
class FolderEvents {
 public:
  enum class Kind : uint8_t {
    created,
    removed,
    moved_from,
    moved_to,
    modified,
    opened,
    lost,
    other
  };
  struct Event {
    // Returns whether the entry was added, removed or renamed.
    bool changes_listing() const { return kind <= Kind::moved_to; }

    Kind kind;
    int watch;
    // The entry that changed. It is empty if events were lost, or the folder itself changed.
    std::string_view name;
    bool is_folder;
    // The two events of one rename have the same number here.
    uint32_t rename;
  };

  // Starts to receive events. This can fail, because a user may have only a few such objects open.
  void open();
  bool is_open() const { return static_cast<bool>(queue_); }
  // Returns an fd that is readable while events are waiting.
  const Fd& fd() const { return queue_; }
  // Returns the number of the folder's watch, or -1 with errno set.
  int watch(const std::string& folder);
  // Does the same for an open folder. A file that was open for writing is also reported as modified
  // when it is closed, and with `reports_opens` every file is reported when it is opened.
  int watch(int folder, bool reports_opens);
  void unwatch(int watch);
  // Passes each waiting event to `handle`, and does not block.
  void read(const std::function<void(const Event&)>& handle);

 private:
  Fd queue_;
};

// ---- Processes ----

// Returns how many CPUs this process may keep busy, allowing for its affinity and for its
// container's quota. The count is at least one.
unsigned count_usable_cpus();

// Returns how many threads on the machine want a CPU now, apart from the calling one.
int64_t count_runnable_threads();

// Returns the path of this process's executable. Throws std::system_error.
std::string own_program_path();

// Makes every thread allocate from one heap, where the C library would give each its own. Call it
// before any thread starts.
void use_one_heap();

// Returns an environment variable, or null if it is unset or this program is set-user-ID.
const char* trusted_env(const char* name);

// Makes the process that is spawned with `actions` close its fds from `first` up.
void close_fds_on_spawn(posix_spawn_file_actions_t& actions, int first);

// Returns an fd that becomes readable when the child ends. The next two functions take that fd in
// place of a pid, which the system could give to another process. Throws std::system_error.
Fd watch_child(pid_t pid);
void kill_child(const Fd& child);
// Waits for the child to end, and returns its exit code: 128 + N if signal N ended it, and -1 if
// something else has reaped it.
int wait_for_child(const Fd& child, bool should_reap);

// Returns a text that is the same for two processes only if a pid means the same to both, as it
// does within one boot and one pid namespace. Returns an empty string if that cannot be known.
std::string describe_pid_scope();

// With its pid, a process's start identifies it until the next boot.
struct ProcessLife {
  uint64_t start = 0;
  bool has_exited = false;
};
// Returns nothing if there is no such process, or it is hidden from this user.
std::optional<ProcessLife> read_process_life(pid_t pid);

}  // namespace sandhost::inline posix
