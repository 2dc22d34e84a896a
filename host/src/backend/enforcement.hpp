// What the host asks of a backend and its guest, so that the policy holds there.
#pragma once

#include "config/config.hpp"

namespace sandhost::detail {

struct Enforcement {
  static Enforcement of(const Config& config, const BackendConfig& backend,
                        const BackendReport& report);
  // The payload of the guest's `confine` job. `authority` is the proxy's certificate.
  static std::string confinement(const Policy& policy, const std::string& authority);

  // Why no sandbox may be made, or nothing.
  std::string refusal;
  bool confines = false;
  bool uses_proxy = false;
  // An interpreter that is already running cannot be put under Landlock.
  bool allows_templates = true;
  // For every sandbox.
  Dictionary env;
};

}  // namespace sandhost::detail
