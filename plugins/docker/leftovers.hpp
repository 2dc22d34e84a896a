#pragma once

#include <list>
#include <mutex>

#include "docker/api.hpp"

namespace sandhost::bundled::docker {

// A container that this host has asked the engine to make.
struct OwnContainer {
  std::string name;
  Labels labels;
  // The engine's id for it. It is empty if the engine's answer was lost.
  std::string id{};
};

// Containers that could not be removed while the engine was away. Their host is alive, so
// `sandhost gc` would leave them.
class Leftovers {
 public:
  // Throws if it fails, and keeps the container for `retry`.
  void remove(Api& api, const OwnContainer& container, const Deadline& deadline);
  // Stops quietly at the first failure.
  void retry(Api& api, const Deadline& deadline);

 private:
  std::mutex mutex_;
  std::list<OwnContainer> containers_;
};

}  // namespace sandhost::bundled::docker
