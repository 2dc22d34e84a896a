#include "posix/portability.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/magic.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <malloc.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/process.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost::inline posix {
namespace {

constexpr uint32_t kListingEvents = IN_CREATE | IN_DELETE | IN_MOVE;

FolderEvents::Kind kind_of_event(uint32_t mask) {
  using enum FolderEvents::Kind;
  if (mask & IN_Q_OVERFLOW) return lost;
  if (mask & IN_CREATE) return created;
  if (mask & IN_DELETE) return removed;
  if (mask & IN_MOVE) return mask & IN_MOVED_FROM ? moved_from : moved_to;
  if (mask & (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)) return modified;
  return mask & IN_OPEN ? opened : other;
}

bool is_network_type(const struct statfs& system) {
  // The types are NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS (two), Lustre, GPFS, GFS2, OCFS2 and
  // VirtualBox's shared folders.
  constexpr std::array<uint32_t, 14> kTypes{
      0x6969,     0x517b,     0xff534d42, 0xfe534d42, 0x65735546, 0x01021997, 0x00c36400,
      0x5346414f, 0x6b414653, 0x0bd00bd0, 0x47504653, 0x01161970, 0x7461636f, 0x786f4256};
  return std::ranges::count(kTypes, static_cast<uint32_t>(system.f_type)) != 0;
}

// A time outside the years 1678 to 2262 does not fit, and wraps around.
int64_t in_nanoseconds(const timespec& time) {
  return static_cast<int64_t>((static_cast<uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec);
}

// A socket that was closed has no inode, and shows root as its user. In any other state, the socket
// is a listener or a later connection from the same port.
TcpEnd make_tcp_end(uint64_t state, uint64_t user, uint64_t inode) {
  return {.is_connected = inode != 0 && (state == TCP_ESTABLISHED || state == TCP_FIN_WAIT1 ||
                                         state == TCP_FIN_WAIT2),
          .user = static_cast<uid_t>(user)};
}

// Returns an address as /proc/net/tcp lists it or, with `is_mapped`, as /proc/net/tcp6 does.
std::string as_listed(const sockaddr_in& address, bool is_mapped) {
  const auto hex = [](uint32_t value, size_t digits) {
    std::string text(digits, '0');
    for (; digits > 0; value >>= 4) text[--digits] = "0123456789ABCDEF"[value & 0xF];
    return text;
  };
  return (is_mapped ? hex(htonl(0xFFFF), 24) : "") + hex(address.sin_addr.s_addr, 8) + ":" +
         hex(ntohs(address.sin_port), 4);
}

uint64_t nanoseconds_of(const statx_timestamp& time) {
  return (static_cast<uint64_t>(time.tv_sec) * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

bool open_pipe(std::array<int, 2>& ends, int flags) {
  return ::pipe2(ends.data(), flags | O_CLOEXEC) == 0;
}

bool open_socket_pair(std::array<int, 2>& ends, int type) {
  return ::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) == 0;
}

Fd open_stream_socket(int family, int flags) {
  return Fd(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | (flags ? SOCK_NONBLOCK : 0), 0));
}

Fd accept_connection(int listener) {
  return Fd(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
}

ssize_t send_some(int socket, std::string_view bytes) {
  return ::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t send_some(int socket, std::span<iovec> parts) {
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void detect_dead_peer(int socket, int syn_retries, int seconds) {
  const auto set = [socket](int level, int name, int value) {
    ::setsockopt(socket, level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_SYNCNT, syn_retries);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, seconds / 2);
  set(IPPROTO_TCP, TCP_KEEPINTVL, seconds / 6);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, seconds * 1000);
}

std::optional<TcpEnd> look_up_tcp_end(const sockaddr_in& from, const sockaddr_in& to) {
  // A socket that is bound to a device is found only by that device's index.
  constexpr uint32_t kLoopbackIndex = 1;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = AF_INET;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.id = {.idiag_sport = from.sin_port,
                     .idiag_dport = to.sin_port,
                     .idiag_src = {from.sin_addr.s_addr},
                     .idiag_dst = {to.sin_addr.s_addr},
                     .idiag_if = kLoopbackIndex,
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  // The kernel has answered by the time that `send` returns.
  const Fd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (!kernel || ::send(kernel.get(), &request, sizeof request, 0) < 0 ||
      ::recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) != ssize_t{sizeof answer} ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return make_tcp_end(answer.body.idiag_state, answer.body.idiag_uid, answer.body.idiag_inode);
}

std::optional<TcpEnd> search_for_tcp_end(const sockaddr_in& from, const sockaddr_in& to) {
  // These are the columns that follow a row's two addresses.
  constexpr size_t kState = 0, kUser = 4, kInode = 6;
  for (const bool is_mapped : {false, true}) {
    const std::string table = read_file(is_mapped ? "/proc/net/tcp6" : "/proc/net/tcp");
    const std::string ends = ": " + as_listed(from, is_mapped) + " " + as_listed(to, is_mapped);
    for (size_t at = 0; (at = table.find(ends, at)) != std::string::npos;) {
      at += ends.size();
      const Strings row = split(std::string_view(table).substr(at, table.find('\n', at) - at), ' ');
      if (row.size() <= kInode) continue;
      const TcpEnd found =
          make_tcp_end(to_number(row[kState], 16), to_number(row[kUser]), to_number(row[kInode]));
      if (found.is_connected) return found;
    }
  }
  return std::nullopt;
}

Fd make_unnamed_file(std::string_view content) {
  return make_memory_file("sandhost", content);
}

Fd make_unlinked_file(int folder) {
  // Without /proc, the file could never be linked.
  static const bool has_proc = ::access("/proc/self/fd", F_OK) == 0;
  return Fd(has_proc ? ::openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0666) : -1);
}

bool link_file(const Fd& file, int folder, const std::string& name) {
  return ::linkat(AT_FDCWD, fd_path(file.get()).c_str(), folder, name.c_str(), AT_SYMLINK_FOLLOW) ==
         0;
}

Fd open_subfolder(int parent, const std::string& name) {
  // On gVisor, O_DIRECTORY overrides O_NOFOLLOW unless O_PATH is also set.
  const Fd place(::openat(parent, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return Fd(place ? ::openat(place.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1);
}

// fdopendir would cost four more system calls and a 32 KiB allocation for each folder.
Strings list_folder(int folder) {
  Strings names;
  alignas(dirent64) std::array<char, 8192> records;
  ::lseek(folder, 0, SEEK_SET);
  for (ssize_t filled = 0; (filled = ::getdents64(folder, records.data(), records.size())) > 0;) {
    for (ssize_t offset = 0; offset < filled;) {
      const auto* record = reinterpret_cast<const dirent64*>(records.data() + offset);
      const std::string_view name = record->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
      offset += record->d_reclen;
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

int64_t modified_ns(const struct stat& status) {
  return in_nanoseconds(status.st_mtim);
}

int64_t changed_ns(const struct stat& status) {
  return in_nanoseconds(status.st_ctim);
}

int64_t file_clock_ns() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return in_nanoseconds(now);
}

bool reserve_space(int file, off_t offset, size_t bytes) {
  return ::fallocate(file, FALLOC_FL_KEEP_SIZE, offset, static_cast<off_t>(bytes)) == 0;
}

bool lock_byte(int file, off_t offset, ByteLock action) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
  if (action == ByteLock::release) range.l_type = F_UNLCK;
  return ::fcntl(file, action == ByteLock::wait_to_take ? F_OFD_SETLKW : F_OFD_SETLK, &range) == 0;
}

// A failure counts as a lock, so that nothing is taken from a process that may be alive.
bool is_byte_locked(int file, off_t offset) {
  struct flock range{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
  return ::fcntl(file, F_OFD_GETLK, &range) < 0 || range.l_type != F_UNLCK;
}

FileStatus file_status(const std::string& path) {
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &status) < 0) return {};
  return {.device = makedev(status.stx_dev_major, status.stx_dev_minor),
          .inode = status.stx_ino,
          .size = status.stx_size,
          .born = nanoseconds_of(status.stx_btime),
          .changed = nanoseconds_of(status.stx_ctime),
          .is_folder = S_ISDIR(status.stx_mode)};
}

bool is_on_network(const std::string& path) {
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 && is_network_type(system);
}

bool is_on_network(int file) {
  struct statfs system{};
  return ::fstatfs(file, &system) == 0 && is_network_type(system);
}

bool hides_mapped_writes(int file) {
  struct statfs system{};
  return ::fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

void FolderEvents::open() {
  queue_.reset(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
}

int FolderEvents::watch(const std::string& folder) {
  return ::inotify_add_watch(queue_.get(), folder.c_str(),
                             kListingEvents | IN_MODIFY | IN_ATTRIB | IN_ONLYDIR);
}

int FolderEvents::watch(int folder, bool reports_opens) {
  return ::inotify_add_watch(queue_.get(), fd_path(folder).c_str(),
                             kListingEvents | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE |
                                 IN_EXCL_UNLINK | (reports_opens ? IN_OPEN : 0));
}

void FolderEvents::unwatch(int watch) {
  ::inotify_rm_watch(queue_.get(), watch);
}

void FolderEvents::read(const std::function<void(const Event&)>& handle) {
  alignas(inotify_event) std::array<char, 8192> events;
  ssize_t length = 0;
  while (queue_ && (length = ::read(queue_.get(), events.data(), events.size())) > 0) {
    for (ssize_t at = 0; at < length;) {
      const auto* event = reinterpret_cast<const inotify_event*>(events.data() + at);
      at += static_cast<ssize_t>(sizeof *event + event->len);
      handle({.kind = kind_of_event(event->mask),
              .watch = event->wd,
              .name = event->len == 0 ? "" : event->name,
              .is_folder = (event->mask & IN_ISDIR) != 0,
              .rename = event->cookie});
    }
  }
}

int64_t count_runnable_threads() {
  // The file's fourth field is "RUNNABLE/TOTAL".
  const std::string load = read_file("/proc/loadavg");
  const std::string before_total = load.substr(0, load.find('/'));
  return static_cast<int64_t>(to_number(before_total.substr(before_total.rfind(' ') + 1))) - 1;
}

unsigned count_usable_cpus() {
  cpu_set_t set;
  const auto count = static_cast<uint64_t>(::sched_getaffinity(0, sizeof set, &set) == 0
                                               ? CPU_COUNT(&set)
                                               : ::sysconf(_SC_NPROCESSORS_ONLN));
  // The file holds a quota and its period, or "max" if there is no quota.
  const std::string text = read_file("/sys/fs/cgroup/cpu.max");
  const uint64_t quota = to_number(text);
  const uint64_t period = number_after(text, " ");
  const uint64_t allowed = quota && period ? (quota + period - 1) / period : count;
  return static_cast<unsigned>(std::max<uint64_t>(std::min(count, allowed), 1));
}

void use_one_heap() {
  ::mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
}

std::string own_program_path() {
  std::string path = read_link("/proc/self/exe");
  if (path.empty()) fail("/proc/self/exe");
  return path;
}

const char* trusted_env(const char* name) {
  return ::secure_getenv(name);
}

void close_fds_on_spawn(posix_spawn_file_actions_t& actions, int first) {
  ::posix_spawn_file_actions_addclosefrom_np(&actions, first);
}

Fd watch_child(pid_t pid) {
  return open_pidfd(pid);
}

void kill_child(const Fd& child) {
  send_signal(child, SIGKILL);
}

int wait_for_child(const Fd& child, bool should_reap) {
  siginfo_t ended{};
  const int options = WEXITED | (should_reap ? 0 : WNOWAIT);
  if (TEMP_FAILURE_RETRY(::waitid(P_PIDFD, static_cast<id_t>(child.get()), &ended, options)) < 0)
    return -1;
  return ended.si_status + (ended.si_code == CLD_EXITED ? 0 : 128);
}

std::string describe_pid_scope() {
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  if (boot.empty() || read_link("/proc/self") != std::to_string(::getpid())) return {};
  return boot + read_file("/proc/sys/kernel/hostname") + read_link("/proc/self/ns/pid") +
         read_link("/proc/self/ns/time");
}

std::optional<ProcessLife> read_process_life(pid_t pid) {
  const std::optional<ProcessStat> stat = read_process_stat(std::to_string(pid));
  if (!stat) return std::nullopt;
  return ProcessLife{stat->start_tick, stat->has_exited()};
}

}  // namespace sandhost::inline posix
