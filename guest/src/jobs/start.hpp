// Starts each kind of job.
//
// Each function returns the running job, which uses its own copy of `channel`. A function that can
// finish at once takes a mutable channel, ends it, and returns null. Any of them may throw as
// base/error.hpp describes.
#pragma once

#include <cstdint>

#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "protocol/protocol.hpp"
#include "protocol/tool_calls.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {

// Applies a policy's filesystem and process rules, and opens the proxy's port (confine.cpp).
JobPtr start_confine(SandboxState& sandbox, JobChannel& channel,
                     const protocol::Confinement& wanted);
// Starts an interpreter before any request needs it (warm.cpp).
JobPtr start_warm(SandboxState& sandbox, JobChannel& channel, protocol::Language language);

// Runs a script or a session's cell, and returns the files that it changed (run.cpp).
JobPtr start_run(SandboxState& sandbox, const JobChannel& channel, protocol::Run run);
// Runs a command, on pipes or on a terminal (command.cpp).
JobPtr start_command(SandboxState& sandbox, const JobChannel& channel,
                     const protocol::Command& command);

// These read, write and describe a file, and list and make a folder (files.cpp).
JobPtr start_read(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request);
JobPtr start_write(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::FileRequest& request);
JobPtr start_list(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request);
JobPtr start_stat(SandboxState& sandbox, JobChannel& channel, const protocol::FileRequest& request);
JobPtr start_make_dir(SandboxState& sandbox, JobChannel& channel,
                      const protocol::FileRequest& request);
// These move and remove a file or a folder (move.cpp).
JobPtr start_move(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request);
JobPtr start_remove(SandboxState& sandbox, JobChannel& channel,
                    const protocol::FileRequest& request);
// Reports the changes below a folder until it is stopped (watch.cpp).
JobPtr start_watch(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::FileRequest& request);
// Exchanges changes with the caller's folder, and sends at most `max_bytes` of them (sync.cpp).
JobPtr start_sync(SandboxState& sandbox, const JobChannel& channel, uint64_t max_bytes);

// These send the workspace as a tar archive, and unpack an archive into it (archive.cpp).
JobPtr start_pack(SandboxState& sandbox, const JobChannel& channel);
JobPtr start_unpack(SandboxState& sandbox, const JobChannel& channel);

// These send what has changed since the session's last save, and how much work it has done
// (save.cpp).
JobPtr start_save(SandboxState& sandbox, const JobChannel& channel, const protocol::Save& request);
JobPtr start_work_done(const SandboxState& sandbox, JobChannel& channel);

// Takes on a saved session (restore.cpp).
JobPtr start_restore(SandboxState& sandbox, const JobChannel& channel, protocol::Restore request);

// Relays the next connection that the code makes to the proxy's port (accept.cpp).
JobPtr start_accept(SandboxState& sandbox, const JobChannel& channel);
// Relays the calls that a run's code makes to its tools (tools.cpp).
JobPtr start_tools(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::ToolFolder& wanted);
// Relays a connection from the host to a port on the sandbox's loopback (connect.cpp).
JobPtr start_connect(SandboxState& sandbox, const JobChannel& channel, uint32_t port);

}  // namespace sandhost::guest
