#pragma once

#include <sandhost/plugin.h>

#include "config/config.hpp"

namespace sandhost::detail {

// The limits that hold for one sandbox.
struct ResolvedLimits {
  // Throws Error if `asked` would raise one of the backend's.
  static ResolvedLimits resolve(const BackendConfig& backend, const Limits& asked);

  // The lower of each limit. A limit must be enforced if either budget requires that.
  ResolvedLimits stricter_of(const ResolvedLimits& other) const;
  // Whether a sandbox made for one would serve the other.
  bool same_sandbox(const ResolvedLimits& other) const;
  // Throws Error if one of `asked` is not what holds here.
  void require_same(const Limits& asked) const;
  // The names of those that must be enforced.
  Strings required_names() const;
  sandhost_sandbox_spec spec() const;

  uint64_t memory = uint64_t{2} << 30;
  double cpus = 2;
  uint64_t processes = 256;
  uint64_t disk = uint64_t{1} << 30;
  uint64_t output = uint64_t{1} << 20;
  uint64_t gpus = 0;
  // The timeout of a request or a command that sets none.
  Duration timeout{};
  // Whether the user set the output limit.
  bool has_own_output_limit = false;
  // SANDHOST_LIMIT_* bits for those that the user set.
  uint32_t required = 0;
};

}  // namespace sandhost::detail
