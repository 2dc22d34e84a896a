// Works out a sandbox's resource limits from the defaults, the config and the request.
#pragma once

#include <sandhost/plugin.h>

#include <cstdint>

#include "config/config.hpp"

namespace sandhost::detail {

// The limits that hold for one sandbox. Unlike in Limits, every limit has a value.
struct ResolvedLimits {
  // Returns the backend's limits, lowered to those in `asked`. Throws Error if `asked` would raise
  // a limit, or would set one below its minimum.
  static ResolvedLimits resolve(const BackendConfig& backend, const Limits& asked);

  // Returns the lower of each limit. A limit must be enforced if either side requires that.
  ResolvedLimits stricter_of(const ResolvedLimits& other) const;

  // Returns these limits with the output limit and the CPU time that one job has `asked` for.
  // Throws Error as resolve() does.
  ResolvedLimits for_job(const BackendConfig& backend, const Limits& asked) const;

  // Returns what a guest needs to know of the limits on CPU.
  protocol::CpuTerms cpu_terms() const;

  // Returns whether a sandbox that was made with these limits would also serve `other`. The
  // timeout, the CPU time and the output limit may differ, because they apply to a job and not to
  // its sandbox.
  bool same_sandbox(const ResolvedLimits& other) const;

  // Throws Error if `asked` would change a limit that was fixed when the sandbox was made.
  void require_same(const Limits& asked) const;

  // Returns the config's names for the limits in `required`.
  Strings required_names() const;

  // Returns each limit that has a bound, by its name, as a config would write it.
  Dictionary described() const;

  // Returns the limits in the form that a plugin takes. The spec's other fields are zero.
  sandhost_sandbox_spec spec() const;

  uint64_t memory = uint64_t{2} << 30;
  double cpus = 2;
  uint64_t processes = 256;
  uint64_t disk = uint64_t{1} << 30;
  uint64_t output = uint64_t{1} << 20;
  uint64_t gpus = 0;
  static constexpr Duration kUnlimited = Duration::max();
  Duration cpu_time = kUnlimited;
  // The timeout of a request or a command that sets none.
  Duration timeout{};
  // Whether the config or the request set the output limit.
  bool has_own_output_limit = false;
  // The SANDHOST_LIMIT_* bits of the limits that the backend must enforce, or else refuse. A limit
  // is required if the user set it and `allow_unenforced` does not list it.
  uint32_t required = 0;
};

}  // namespace sandhost::detail
