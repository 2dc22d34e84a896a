#pragma once

#include "backend/engine.hpp"
#include "runtime/operation_state.hpp"

namespace sandhost::detail {

// All that `run_in` would send for this request, for a backend that takes it whole. Streamed input
// is first moved into the request. Throws Error if it is too long.
Task<Script> write_script(Request& request, const std::string& language,
                          const BackendConfig& backend, ResolvedLimits budget, const Traits& traits,
                          const Config& config, OperationState& progress);

}  // namespace sandhost::detail
