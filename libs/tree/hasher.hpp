// A quick hash of a file's content, which shows a change that the file's times do not.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace sandhost::tree {

// Computes XXH3, which is not cryptographic. Nothing is trusted because its hash matches.
class Hasher {
 public:
  Hasher();
  Hasher(const Hasher&) = delete;
  Hasher& operator=(const Hasher&) = delete;
  ~Hasher();

  // Forgets what has been added.
  void reset();
  void add(std::string_view bytes);
  // Reads once from `file` and adds the bytes. Returns what read(2) does.
  int64_t add_from(int file);
  uint64_t value() const;

  static uint64_t of(std::string_view bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sandhost::tree
