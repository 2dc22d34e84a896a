#include "tree/hasher.hpp"

#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>

namespace sandhost::tree {

struct Hasher::State {
  XXH3_state_t hash;
  std::array<char, 65536> piece;
};

// The buffer is left uninitialised, so that its pages cost nothing until they are used.
Hasher::Hasher() : state_(std::make_unique_for_overwrite<State>()) {
  XXH3_INITSTATE(&state_->hash);
  reset();
}

Hasher::~Hasher() = default;

void Hasher::reset() {
  XXH3_64bits_reset(&state_->hash);
}

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

int64_t Hasher::add_from(int file) {
  const ssize_t count = ::read(file, state_->piece.data(), state_->piece.size());
  if (count > 0) add({state_->piece.data(), static_cast<size_t>(count)});
  return count;
}

uint64_t Hasher::value() const {
  return XXH3_64bits_digest(&state_->hash);
}

uint64_t Hasher::of(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace sandhost::tree
