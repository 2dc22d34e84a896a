#include "base/os.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

namespace sandhost::guest {
namespace {

const char* error_name(int number) {
  switch (number) {
    case ENOENT: return "NotFound";
    case EISDIR: return "IsADirectory";
    case ENOTDIR: return "NotADirectory";
    case EACCES:
    case EPERM: return "PermissionDenied";
    case ENOSPC:
    case EFBIG:
    case EDQUOT: return "DiskFull";
    case ECONNREFUSED: return "ConnectionRefused";
    default: return "IoError";
  }
}

}  // namespace

void fail(std::string_view subject) {
  const int number = errno;
  throw Failure(error_name(number), std::string(subject) + ": " + std::strerror(number));
}

Ends make_pipe() {
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

Ends make_socket_pair() {
  std::array<int, 2> ends{};
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd non_blocking(Fd fd) {
  check(::fcntl(*fd, F_SETFL, O_NONBLOCK), "fcntl");
  return fd;
}

void write_all(int fd, std::string_view bytes, std::string_view subject) {
  while (!bytes.empty()) {
    bytes.remove_prefix(
        static_cast<size_t>(check(::write(fd, bytes.data(), bytes.size()), subject)));
  }
}

std::string_view read_some(Fd& fd) {
  static std::array<char, 65536> scratch;
  if (!fd) return {};
  const ssize_t count = ::read(*fd, scratch.data(), scratch.size());
  if (count > 0) return {scratch.data(), static_cast<size_t>(count)};
  if (count == 0 || errno != EAGAIN) fd.close();
  return {};
}

std::string read_whole(const std::string& path) {
  std::string content;
  for (Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC)); file;) content += read_some(file);
  return content;
}

Fd open_subfolder(int parent, const std::string& name) {
  // Without O_PATH, gVisor lets O_DIRECTORY overrule O_NOFOLLOW.
  const Fd place(::openat(parent, name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return Fd(place ? ::openat(*place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1);
}

Strings list_folder(int folder) {
  Strings names;
  alignas(dirent64) std::array<char, 2048> records;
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

Strings split(std::string_view text, char separator) {
  Strings parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

uint64_t to_number(std::string_view digits, int base) {
  digits.remove_prefix(std::min(digits.find_first_not_of(" \t"), digits.size()));
  uint64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
  return value;
}

uint64_t number_after(std::string_view text, std::string_view key) {
  const size_t at = text.find(key);
  return at == std::string_view::npos ? 0 : to_number(text.substr(at + key.size()));
}

std::string in_quotes(std::string_view text) {
  std::string result = "'";
  return result.append(text) += '\'';
}

}  // namespace sandhost::guest
