// The part of an action's context that the layers below the dispatcher can use.
#pragma once

#include "runtime/operation_state.hpp"
#include "runtime/runtime.hpp"

namespace sandhost::detail {

// Holds the state of an action that is under way. It lives in the frame of the coroutine that
// performs the action.
struct RunningAction {
  // Ends once the audit log has recorded the action's start, and throws Error if the log cannot.
  // Await this before any code runs. A cell takes its turn in its session first, so that cells
  // keep their order.
  Task<> wait_until_recorded() { return runtime.audit.wait_for_opening(audit_record, operation); }

  Runtime& runtime;
  OperationState& operation;
  // The result so far. It is published when the action ends.
  Result result{};
  AuditLog::Record audit_record{};
};

}  // namespace sandhost::detail
