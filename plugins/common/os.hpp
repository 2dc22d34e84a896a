// Thin wrappers over system calls.
#pragma once

#include <sandhost/fd.hpp>

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace sandhost::bundled {

using plugin::Fd;
using Strings = std::vector<std::string>;

// Throws std::system_error for errno.
[[noreturn]] void fail(std::string_view subject);

template <class T>
T check(T result, std::string_view subject) {
  if (result < 0) fail(subject);
  return result;
}

struct FdPair {
  Fd near;
  Fd far;
};
FdPair make_sockets(int type);
void raise_loopback();
Fd open_process(pid_t pid);
void signal_process(const Fd& process, int number);

// Empty if it is unset.
std::string variable(const char* name);

// Empty if the file cannot be read.
std::string read_file(const std::string& path);
// For files of the kernel's. Returns false, with errno set, on failure.
bool write_setting(int folder, const std::string& name, std::string_view value);
std::string read_link(const std::string& path);
Strings list_folder(int folder);
// Whether another machine may change the file system that holds `path`, unknown to this kernel.
bool is_on_network(const std::string& path);
// Makes a folder and any that are missing above it.
void make_folders(const std::string& path);
// Throws, unless all of it is written.
void write_all(int fd, std::string_view bytes, std::string_view subject);
// An anonymous file in memory, which can be sealed.
Fd make_memory_file(const char* name, std::string_view content = {});
// Removes a cgroup and those directly below it. One that holds a process stays.
void remove_cgroup(const std::string& path);

// Makes fds[N] this process's fd N, and marks every other close-on-exec.
void arrange_fds(const std::vector<int>& fds);
// A null-terminated array for exec. It points into `strings`.
std::vector<char*> pointers(const Strings& strings);

Strings split(std::string_view text, char separator);
std::string trimmed(std::string text);
bool contains(std::string_view text, std::string_view part);
bool is_within(std::string_view path, std::string_view folder);

}  // namespace sandhost::bundled
