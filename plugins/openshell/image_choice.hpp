// Chooses the image when the option `image` is not set.
#pragma once

#include <mutex>
#include <set>
#include <string>

namespace sandhost::bundled::openshell {

// The name is fully qualified, because a gateway on Podman does not resolve short names.
inline constexpr const char* kPythonImage = "docker.io/library/python:3.11-slim";

// A gateway's default image is used, unless it is the minimal one that OpenShell 0.1 comes with,
// which has no Python. A gateway names its default only in its answer to a create, so this class
// remembers the answer. Any thread may call it.
class ImageChoice {
 public:
  // `configured` is the option `image`, or empty.
  explicit ImageChoice(std::string configured);

  // Returns the image to ask of the gateway at `url`. An empty name asks for its default.
  std::string image_for(const std::string& url) const;
  // Records that the gateway's default is `image`, and returns whether kPythonImage replaces it.
  bool replaces_default(const std::string& url, const std::string& image);

 private:
  const std::string configured_;
  mutable std::mutex mutex_;
  std::set<std::string> minimal_gateways_;
};

}  // namespace sandhost::bundled::openshell
