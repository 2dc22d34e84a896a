#pragma once

#include <mutex>
#include <set>

#include "docker/api.hpp"

namespace sandhost::bundled::docker {

// Containers that could not be removed while the engine was away. Their host is alive, so
// `sandhost gc` would leave them.
class Leftovers {
 public:
  // Throws if it fails, and keeps the name.
  void remove(Api& api, const std::string& name, const Patience& patience);
  // Stops quietly at the first failure.
  void retry(Api& api, const Patience& patience);

 private:
  std::mutex mutex_;
  std::set<std::string> names_;
};

}  // namespace sandhost::bundled::docker
