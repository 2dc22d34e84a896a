// The host's part of the exchange that begins a resumed stream. protocol/resumption.hpp describes
// it.
#pragma once

#include <string>

#include "posix/fd.hpp"
#include "protocol/resumption.hpp"
#include "runtime/cancel_scope.hpp"

namespace sandhost::detail {

struct ResumeAnswer {
  protocol::ResumeReply reply;
  // The bytes that arrived after the reply, which continue the guest's stream.
  std::string rest;
};

// Sends `request` on a new stream, and waits for the reply. Throws Error, with whatever the engine
// said, if the stream ends or `deadline` passes first.
Task<ResumeAnswer> ask_to_resume(Loop& loop, const Fd& stream,
                                 const protocol::ResumeRequest& request, CancelScope& scope,
                                 Clock::time_point deadline);

}  // namespace sandhost::detail
