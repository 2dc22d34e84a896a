// The guest's executable for each CPU architecture. A sandbox need not share the host's
// architecture, so a plugin chooses by the platform of its engine, node or image.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace sandhost::bundled {

// The host's CPU architecture, as OCI names it.
#if defined(__x86_64__)
inline constexpr std::string_view kArchitecture = "amd64";
#elif defined(__aarch64__)
inline constexpr std::string_view kArchitecture = "arm64";
#else
#error "name this architecture as OCI does"
#endif

// Returns "amd64" for "x86_64", "arm64" for "aarch64", and any other name as it is.
std::string_view oci_architecture(std::string_view architecture);

// The guest's executable, read into memory so that it can be copied into an engine.
struct GuestBinary {
  // Reads the file at `path`. Throws Error if it cannot.
  explicit GuestBinary(const std::string& path);

  std::string content;
  // The name of the volume or ConfigMap that holds the copy. It includes a digest of the content.
  std::string name;
};

// The builds of one static program. The other architecture's build lies beside the host's own, with
// "-amd64" or "-arm64" added to its name. Any thread may call this class.
class Guests {
 public:
  // Reads nothing, so that an idle host holds no guest that it does not use.
  explicit Guests(const std::string& host_guest_path);

  // Returns the build for `architecture`, in OCI's or the kernel's spelling. It lives as long as
  // this object. Throws Error if there is none. `what` names the image, engine or node that has
  // this architecture, for the message.
  const GuestBinary& for_architecture(std::string_view architecture, const std::string& what) const;

 private:
  std::string path_for(std::string_view architecture, const std::string& what) const;

  const std::string host_guest_path_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, GuestBinary, std::less<>> binaries_;
};

}  // namespace sandhost::bundled
