// Runs one job in a sandbox: sends its input, collects its output, and enforces its timeout.
#pragma once

#include "job/guest_job.hpp"
#include "runtime/operation_state.hpp"
#include "sandbox/running_sandbox.hpp"

namespace sandhost::detail {

// Sees `job` through to its end, and fills in the status and the output of `result`. A guest that
// will not stop when told to has its link closed. Throws Error only if the operation was cancelled
// before the job was sent.
Task<> exchange(RunningSandbox& sandbox, const GuestJob& job, OperationState& operation,
                Result& result);

}  // namespace sandhost::detail
