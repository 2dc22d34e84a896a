// Makes sure that the engine has the sandboxes' image, and pulls it if need be.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>

#include "common/json.hpp"
#include "docker/engine_client.hpp"

namespace sandhost::bundled::docker {

// Receives one line about the progress of a pull, on the thread that is pulling.
using ProgressLog = std::function<void(const std::string&)>;

// The image that a backend's containers are made from. Thread-safe.
class SandboxImage {
 public:
  // Reads the options `image` and `pull`.
  SandboxImage(const Json& options, ProgressLog log);

  // Pulls the image if the option `pull` calls for that, and checks that it is for the
  // engine's `architecture`. After one success, does nothing until invalidate() is called. A caller
  // waits for another only if both need to pull. Throws Error.
  void ensure(EngineClient& client, std::string_view architecture, const Deadline& deadline);
  // Makes the next ensure() ask the engine again.
  void invalidate() { is_present_ = false; }

 private:
  const std::string name_;
  const std::string pull_policy_;
  const ProgressLog log_;
  std::mutex pull_mutex_;
  std::atomic<bool> is_present_ = false;
};

}  // namespace sandhost::bundled::docker
