#include "container/survey.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.hpp"
#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

struct Findings {
  void add(const char* name, std::string_view value) { (((line += ' ') += name) += '=') += value; }
  void add_flag(const char* name, bool is_so) { add(name, is_so ? "1" : "0"); }

  std::string line = "sandhost-survey";
};

// An interface whose state cannot be read counts as up.
void survey_network(Findings& found) {
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  for (const std::string& row : split(read_file("/proc/net/dev"), '\n')) {
    const size_t colon = row.find(':');
    if (colon == std::string::npos) continue;
    ifreq request{};
    trimmed(row.substr(0, colon)).copy(request.ifr_name, IFNAMSIZ - 1);
    if (::ioctl(socket.get(), SIOCGIFFLAGS, &request) < 0) request.ifr_flags = IFF_UP;
    if (!(request.ifr_flags & IFF_UP)) continue;
    request.ifr_flags& IFF_LOOPBACK ? found.add_flag("loopback", true)
                                    : found.add("interface", request.ifr_name);
  }
  // Only the rows of these tables have a colon, and not their headings.
  bool has_sockets = false;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp", "/proc/net/udp6"})
    has_sockets = has_sockets || contains(read_file(table), ":");
  found.add_flag("sockets", has_sockets);
}

const char* survey_folder(const std::string& path, Fd& lock) {
  Fd folder = open_folder(path);
  const bool is_taken = ::flock(folder.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
  if (::access(path.c_str(), R_OK | W_OK | X_OK) < 0) return "unwritable";
  if (!list_folder(folder.get()).empty()) return "filled";
  lock = std::move(folder);
  return is_taken ? "taken" : "empty";
}

}  // namespace

bool Survey::ask_for_flags(Strings& arguments) {
  Findings found;
  const std::string pid = std::to_string(::getpid());
  const bool has_proc = read_link("/proc/self") == pid && ::access("/proc/net/dev", R_OK) == 0;
  found.add("pid", has_proc ? pid.c_str() : "0");
  // Only the machine's own root may read this file, whatever id a user namespace gives it.
  found.add_flag("root",
                 ::getuid() == 0 || ::geteuid() == 0 || ::access("/proc/vmallocinfo", R_OK) == 0);
  found.add_flag("capabilities",
                 !contains(read_file("/proc/self/status"), "CapPrm:\t0000000000000000"));
  survey_network(found);
  found.add("workspace", survey_folder(".", workspace_));
  found.add("tmp", survey_folder(temporary_folder(), temporary_));
  found.add_flag("ptmx", Fd(::open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC)).get() >= 0);
  winsize size{};
  found.add_flag("tty", ::ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0);
  found.add("boot", trimmed(read_file("/proc/sys/kernel/random/boot_id")));
  struct stat top{};
  ::stat("/", &top);
  found.add("top", std::to_string(top.st_dev) + ":" + std::to_string(top.st_ino));
  for (const char* kind : {"net", "ipc", "user"})
    found.add(kind, read_link(std::string("/proc/self/ns/") + kind));
  write_all(STDOUT_FILENO, found.line += '\n', "standard output");
  check(::dup2(STDOUT_FILENO, STDERR_FILENO), "dup2");

  pollfd answer{STDIN_FILENO, POLLIN, 0};
  if (::poll(&answer, 1, kFirstLease.count()) == 0) return false;
  // The host's frames follow the flags, so nothing may be read ahead.
  std::string word;
  for (char letter = 0; ::read(STDIN_FILENO, &letter, 1) == 1;) {
    if (letter != '\0') {
      word += letter;
    } else if (word.empty()) {
      return true;
    } else {
      arguments.push_back(word);
      word.clear();
    }
  }
  return false;
}

}  // namespace sandhost::guest
