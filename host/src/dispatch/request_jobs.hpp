// The guest's jobs for a Request. A job borrows from its request.
#pragma once

#include "dispatch/exchange.hpp"

namespace sandhost::detail {

inline Job job_for(const File& file, const BackendConfig& backend) {
  return {.type = Type::write_file,
          .payload = protocol::encode(protocol::Path{file.path, file.mode}),
          .input = file.content,
          .takes_input = true,
          .timeout = backend.start_timeout};
}

inline Job job_for(const Request& request, const std::string& language,
                   const BackendConfig& backend, const ResolvedLimits& budget,
                   Streaming streaming) {
  const bool is_unlimited = streaming.output && streaming.output_only &&
                            !budget.has_own_output_limit && !request.limits.output;
  const uint64_t output_limit = is_unlimited ? 0 : budget.output;
  const bool has_input = !request.input.empty() || streaming.input;
  return {.type = Type::run,
          .payload = protocol::encode(protocol::Run{.language = backend.languages.at(language),
                                                    .code = request.code,
                                                    .environment = to_environment(request.env),
                                                    .in_session = !request.session.empty(),
                                                    .has_input = has_input,
                                                    .output_limit = output_limit}),
          .input = request.input,
          .takes_input = has_input,
          .streaming = streaming,
          .output_limit = output_limit,
          .timeout = request.timeout.value_or(budget.timeout)};
}

}  // namespace sandhost::detail
