// Runs a Request that names a session.
#pragma once

#include "dispatch/action_context.hpp"

namespace sandhost::detail {

// Runs `request` as the next cell of its session, and opens or closes the session if the request
// says so. Throws Error if the code was not sent.
Task<> run_cell(ActionContext& context, const Request& request);

}  // namespace sandhost::detail
