// For engines where the guest's stream belongs to a second process. The first is a keeper, which
// ends the sandbox when that guest ends, falls silent or never comes.
#pragma once

#include "base/os.hpp"

namespace sandhost::guest {

// Acts as the keeper. The guest that joins is given `refusal`.
int keep(Clock::duration patience, const std::string& refusal);

// The other guest's hold on its keeper, if it has one.
class Keeper {
 public:
  // Sets `refusal` to the keeper's.
  static Keeper join(std::string& refusal);
  void renew(Clock::duration lease) const;

 private:
  Fd socket_;
  mutable Clock::duration lease_{};
  mutable Clock::time_point renew_after_;
};

}  // namespace sandhost::guest
