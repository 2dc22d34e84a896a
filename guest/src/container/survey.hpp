// Implements --survey, by which a plugin learns what kind of place its guest has been started in.
#pragma once

#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {

// Holds a lock on each folder that it finds empty, so that no other guest takes it for its own.
class Survey {
 public:
  // Prints the findings, and appends the flags that the plugin answers with to `arguments`. Returns
  // false if the plugin closes the stream instead, or stays silent.
  bool ask_for_flags(Strings& arguments);

 private:
  Fd workspace_;
  Fd temporary_;
};

}  // namespace sandhost::guest
