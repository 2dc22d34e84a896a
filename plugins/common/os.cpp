#include "common/os.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <system_error>

namespace sandhost::bundled {

void fail(std::string_view subject) {
  const int number = errno;
  throw std::system_error(number, std::generic_category(), std::string(subject));
}

FdPair make_sockets(int type) {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  if (type == SOCK_STREAM) {
    // Linux doubles it, to a channel's whole window, as far as net.core.wmem_max allows.
    const int room = 1 << 20;
    for (const int end : ends) ::setsockopt(end, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

void raise_loopback() {
  const Fd socket(check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  ifreq request{.ifr_ifrn = {"lo"}};
  request.ifr_flags = IFF_UP;
  check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "cannot raise the loopback");
}

Fd open_process(pid_t pid) {
  return Fd(static_cast<int>(check(::syscall(SYS_pidfd_open, pid, 0), "pidfd_open")));
}

void signal_process(const Fd& process, int number) {
  ::syscall(SYS_pidfd_send_signal, process.get(), number, nullptr, 0);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set any
  return value ? value : "";
}

std::string read_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::array<char, 16384> piece;
  for (ssize_t count = 0; (count = ::read(file.get(), piece.data(), piece.size())) > 0;) {
    content.append(piece.data(), static_cast<size_t>(count));
  }
  return content;
}

bool write_setting(int folder, const std::string& name, std::string_view value) {
  const Fd file(::openat(folder, name.c_str(), O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), value.data(), value.size()) >= 0;
}

std::string read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
  return length > 0 ? std::string(target.data(), static_cast<size_t>(length)) : std::string();
}

Strings list_folder(int folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(
      ::fdopendir(::openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)), ::closedir);
  Strings names;
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

bool is_on_network(const std::string& path) {
  // NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS (two), Lustre, GPFS, GFS2, OCFS2 and VirtualBox's.
  constexpr std::array<uint32_t, 14> kTypes{
      0x6969,     0x517b,     0xff534d42, 0xfe534d42, 0x65735546, 0x01021997, 0x00c36400,
      0x5346414f, 0x6b414653, 0x0bd00bd0, 0x47504653, 0x01161970, 0x7461636f, 0x786f4256};
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kTypes, static_cast<uint32_t>(system.f_type)) != 0;
}

void make_folders(const std::string& path) {
  if (::mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) return;
  const size_t slash = path.rfind('/');
  if (errno != ENOENT || slash == std::string::npos) fail("cannot make " + path);
  make_folders(path.substr(0, slash));
  check(::mkdir(path.c_str(), 0755), "cannot make " + path);
}

void write_all(int fd, std::string_view bytes, std::string_view subject) {
  while (!bytes.empty())
    bytes.remove_prefix(check(::write(fd, bytes.data(), bytes.size()), subject));
}

Fd make_memory_file(const char* name, std::string_view content) {
  Fd file(check(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
  write_all(file.get(), content, name);
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

void remove_cgroup(const std::string& path) {
  const Fd folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const std::string& name : list_folder(folder.get())) {
    ::unlinkat(folder.get(), name.c_str(), AT_REMOVEDIR);
  }
  ::rmdir(path.c_str());
}

void arrange_fds(const std::vector<int>& fds) {
  const int count = static_cast<int>(fds.size());
  std::vector<Fd> lifted;
  lifted.reserve(fds.size());
  for (const int fd : fds) lifted.emplace_back(check(::fcntl(fd, F_DUPFD_CLOEXEC, count), "dup"));
  for (int target = 0; const Fd& fd : lifted) check(::dup2(fd.get(), target++), "dup2");
  check(::close_range(static_cast<unsigned>(count), UINT_MAX, CLOSE_RANGE_CLOEXEC), "close_range");
}

std::vector<char*> pointers(const Strings& strings) {
  std::vector<char*> array(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) array[i] = const_cast<char*>(strings[i].c_str());
  return array;
}

Strings split(std::string_view text, char separator) {
  Strings parts;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string trimmed(std::string text) {
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

}  // namespace sandhost::bundled
