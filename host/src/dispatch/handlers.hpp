// The entry to the code that carries out each kind of action.
#pragma once

#include "dispatch/action_context.hpp"

namespace sandhost::detail {

// Runs the handler of `action`, which must have passed `validate` and must outlive the task.
Task<> handle_action(ActionContext& context, Action& action);

}  // namespace sandhost::detail
