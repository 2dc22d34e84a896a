// Brings a session out of the store, and gives it a sandbox. Every function throws Error.
#pragma once

#include "runtime/running_action.hpp"
#include "session/restoring.hpp"

namespace sandhost::detail {

// Ends once the session has a sandbox, and wakes it if need be.
Task<> wait_until_awake(SessionState& session, RunningAction& action);

// Call the rest with the session's lock held.

// Wakes a session that has no sandbox, with any settings that are `given`, and with the content of
// `snapshot` if there is one. If that fails, the session stays asleep.
Task<> wake(SessionState& session, RunningAction& action, const OpenSession& given,
            const SavedSession* snapshot = nullptr);

// Claims the durable session of this name, and returns false if there is none. A host that has it
// is made to let go. Afterwards, call load_session(), unload_session() or delete the entry.
Task<bool> claim_durable(SessionState& session, OperationState& operation);
// Reads the record of a session that has no sandbox, and claims it if it is durable. Returns false
// if there is no such session.
Task<bool> load_session(SessionState& session, OperationState& operation);
// Gives a loaded session a sandbox, with the content of `snapshot`, or else of its entry if it has
// one. With a snapshot, this replaces any sandbox that it has. If it fails, nothing has changed.
Task<> start_sandbox(SessionState& session, RunningAction& action, const OpenSession& given,
                     const SavedSession* snapshot = nullptr);
// Puts a loaded session that has no sandbox back to sleep. It does not throw.
Task<> unload_session(SessionState& session);

// Returns whether the store has a durable session of this name.
Task<bool> is_in_store(SessionState& session, Duration timeout);

// Takes the sandbox from a session. Its jobs end as cancelled, with `why` as the message.
std::shared_ptr<RunningSandbox> dismiss_sandbox(SessionState& session, const std::string& why);

}  // namespace sandhost::detail
