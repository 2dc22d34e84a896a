// Works out what the host must ask of a backend and its guests so that the policy holds there.
#pragma once

#include <string>

#include "config/config.hpp"

namespace sandhost::detail {

// How the policy is enforced on one backend.
struct Enforcement {
  // Plans the enforcement for a backend that has given `report`.
  static Enforcement plan(const BackendConfig& backend, const BackendReport& report);
  // Returns the payload of the guest's `confine` job. `authority` is the proxy's certificate.
  static std::string confinement(const Policy& policy, const std::string& authority);

  // The reason why the backend may make no sandbox, or empty if it may.
  std::string refusal;
  // Whether each guest gets a `confine` job before any other.
  bool confines = false;
  bool uses_proxy = false;
  // A policy that restricts files rules out templates, because an interpreter that is already
  // running cannot be put under Landlock.
  bool allows_templates = true;
  // The environment variables that every sandbox gets.
  Dictionary env;
};

}  // namespace sandhost::detail
