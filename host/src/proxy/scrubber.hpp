// Hides secrets in a server's responses before they reach the sandbox.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::detail {

// Overwrites each secret with as many asterisks, so that a message keeps its length.
class Scrubber {
 public:
  // Adds a text to hide. `secret` must not be empty.
  void add(std::string secret) { secrets_.push_back(std::move(secret)); }

  // Returns whether there is nothing to hide.
  bool empty() const { return secrets_.empty(); }

  // Overwrites every secret in a complete text.
  void scrub(std::string& text) const;

  // Scrubs the next piece of a stream, and returns the bytes that may be sent on. A tail that could
  // be the start of a secret is held back until the next piece, unless this piece is the last.
  std::string pass(std::string_view piece, bool is_last);

 private:
  std::vector<std::string> secrets_;
  std::string held_;
};

}  // namespace sandhost::detail
