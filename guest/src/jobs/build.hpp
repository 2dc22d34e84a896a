// The step of a run that compiles its script.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "protocol/protocol.hpp"

namespace sandhost::guest {

// Owns the temporary folder that holds a build's products, and keeps what the compiler has said.
class Build {
 public:
  // Makes the folder. Throws std::system_error.
  Build();
  Build(const Build&) = delete;
  Build& operator=(const Build&) = delete;
  ~Build();

  const std::string& folder() const { return folder_; }
  // Keeps the start of the compiler's output, where the first error is.
  void add_output(std::string_view bytes);
  // Makes `outcome` a compile error, with that output as its message.
  void describe_failure(protocol::Outcome& outcome) const;

 private:
  std::string folder_;
  std::string output_;
};

}  // namespace sandhost::guest
