// Traces a proxy connection to the run or command that made it, so that the host can give each
// denial to the right result.
//
// A job's tag is its channel's id. The code can change a tag, so tags decide only how a request is
// reported, and never whether it is allowed.
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include <cstdint>

#include "jobs/sandbox_state.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

// Tags the process `pid`, and the children that it starts later, with the job on `channel`. A pid
// of zero tags the guest, and so the next process that it starts. Does nothing if there is no
// proxy.
void tag_with_job(const SandboxState& sandbox, const JobChannel& channel, pid_t pid);

// Returns the tag of the process `pid`, or zero if the process has gone or has no valid tag.
uint32_t job_of_process(pid_t pid);

// Returns the tag in a connection's source address, or zero if there is none. Threads share their
// process's tag, so a thread that an earlier cell left running connects from 127.0.0.1 plus that
// cell's tag. drivers/python/threads.py arranges that.
uint32_t job_of_thread(const sockaddr_in& peer);

}  // namespace sandhost::guest
