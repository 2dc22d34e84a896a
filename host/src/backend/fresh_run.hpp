// Runs a Request that has no session.
#pragma once

#include "backend/backend_set.hpp"

namespace sandhost::detail {

// Routes `request`, runs it in a sandbox of its own with retries and fallbacks, and fills in
// `result`. Throws Error if no attempt gives a result.
Task<> run_fresh(BackendSet& backends, Request& request, OperationState& operation, Result& result);

}  // namespace sandhost::detail
