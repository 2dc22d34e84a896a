#include "common/guests.hpp"

#include <unistd.h>

#include <sandhost/plugin.hpp>

#include "posix/files.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled {

std::string_view oci_architecture(std::string_view architecture) {
  if (architecture == "x86_64") return "amd64";
  if (architecture == "aarch64") return "arm64";
  return architecture;
}

GuestBinary::GuestBinary(const std::string& path)
    : content(read_file(path)), name("sandhost-guest-" + text::digest(content).substr(0, 16)) {
  if (content.empty()) {
    throw plugin::Error(SANDHOST_MISCONFIGURED, "cannot read " + path + "; install sandhost again");
  }
}

Guests::Guests(const std::string& host_guest_path) : host_guest_path_(host_guest_path) {}

const GuestBinary& Guests::for_architecture(std::string_view architecture,
                                            const std::string& what) const {
  const std::string_view wanted = oci_architecture(architecture);
  const std::lock_guard lock(mutex_);
  if (const auto found = binaries_.find(wanted); found != binaries_.end()) return found->second;
  return binaries_.try_emplace(std::string(wanted), path_for(wanted, what)).first->second;
}

std::string Guests::path_for(std::string_view architecture, const std::string& what) const {
  if (architecture == kArchitecture) return host_guest_path_;
  const std::string problem =
      what + " is for the CPU architecture '" + std::string(architecture) + "', and ";
  if (architecture != "amd64" && architecture != "arm64") {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        problem + "sandhost runs code only on amd64 and arm64; use one of those");
  }
  std::string path = host_guest_path_ + "-" + std::string(architecture);
  if (::access(path.c_str(), F_OK) == 0) return path;
  const char* compiler = architecture == "arm64" ? "g++-aarch64-linux-gnu" : "g++-x86-64-linux-gnu";
  throw plugin::Error(SANDHOST_MISCONFIGURED,
                      problem + "this build of sandhost lacks " + path +
                          "; install a sandhost package, or install the cross compiler (" +
                          compiler + " on Debian and Ubuntu) and build again");
}

}  // namespace sandhost::bundled
