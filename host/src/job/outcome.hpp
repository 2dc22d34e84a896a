// Translates the way in which a guest says that a job ended into a result's status and error.
#pragma once

#include <sandhost/result.hpp>

#include "job/guest_job.hpp"

namespace sandhost::detail {

// Copies the guest's error, and any loss of a session's state, into `result`. The status is left
// alone.
void copy_outcome(const protocol::Outcome& outcome, Result& result);

// Sets the status and the exit code of a job that the host did not stop. Call copy_outcome first.
// `memory_limit` is for the message if the sandbox ran out of memory.
void set_status(const protocol::Outcome& outcome, const GuestJob& job, uint64_t memory_limit,
                Result& result);

// Makes `result` report that the sandbox reached its memory limit.
void set_out_of_memory(uint64_t memory_limit, Result& result);

// Makes `result` report `error`. A traceback that is already there is kept, because it shows where
// an interrupted cell was.
void set_failure(Result& result, const Error& error);

}  // namespace sandhost::detail
