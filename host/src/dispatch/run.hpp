// Runs a Request.
#pragma once

#include "dispatch/attempts.hpp"
#include "dispatch/repeat_filter.hpp"

namespace sandhost::detail {

// In a fresh sandbox, with retries and fallbacks.
Task<> run_fresh(Context& context, Request& request, OperationState& progress, Result& result);

// In this sandbox. Throws Error if the code was not sent.
Task<> run_in(Sandbox& sandbox, const Request& request, const std::string& language,
              OperationState& progress, Result& result, RepeatFilter* repeat_filter = nullptr);

}  // namespace sandhost::detail
