#pragma once

#include "backend/engine.hpp"
#include "runtime/progress.hpp"

namespace sandhost::detail {

// All that `run_in` would send for this request, for a backend that takes it whole. Streamed input
// is first moved into the request. Throws Error if it is longer than `max_bytes`.
Task<Script> write_script(Request& request, const std::string& language,
                          const BackendConfig& backend, uint64_t max_bytes, Progress& progress);

}  // namespace sandhost::detail
