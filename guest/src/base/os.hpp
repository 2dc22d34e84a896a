// Thin wrappers over system calls.
#pragma once

#include <unistd.h>

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::guest {

using Clock = std::chrono::steady_clock;
using Strings = std::vector<std::string>;

class Fd {
 public:
  explicit Fd(int number = -1) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    Fd taken(std::move(other));
    std::swap(number_, taken.number_);
    return *this;
  }
  ~Fd() {
    if (number_ >= 0) ::close(number_);
  }
  int operator*() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }
  void close() { *this = Fd(); }

 private:
  int number_;
};

// Fails one job. The name is one of the error names in the public API.
class Failure : public std::runtime_error {
 public:
  Failure(const char* name, const std::string& message)
      : std::runtime_error(message), name_(name) {}
  const char* name() const { return name_; }

 private:
  const char* name_;
};

// Throws the Failure that errno stands for.
[[noreturn]] void fail(std::string_view subject);

template <class T>
T check(T result, std::string_view subject) {
  if (result < 0) fail(subject);
  return result;
}

struct Ends {
  Fd read;
  Fd write;
};
Ends make_pipe();
Ends make_socket_pair();
Fd non_blocking(Fd fd);

void write_all(int fd, std::string_view bytes, std::string_view subject);
// What a non-blocking fd holds now, valid until the next call. Closes the fd at its end.
std::string_view read_some(Fd& fd);
// Empty if the file cannot be read.
std::string read_whole(const std::string& path);
// Never through a symlink. Empty, with errno set, on failure.
Fd open_subfolder(int parent, const std::string& name);
// The sorted names in a folder.
Strings list_folder(int folder);

Strings split(std::string_view text, char separator);
uint64_t to_number(std::string_view digits, int base = 10);
// The number that follows the first `key` in `text`, or zero if there is none.
uint64_t number_after(std::string_view text, std::string_view key);
std::string in_quotes(std::string_view text);

}  // namespace sandhost::guest
