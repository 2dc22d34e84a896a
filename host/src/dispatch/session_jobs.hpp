// The guest's job for each action that works in a session. A job borrows from its action.
#pragma once

#include "dispatch/exchange.hpp"

namespace sandhost::detail {

inline Job job_for(const Command& command, const Sandbox& sandbox, Streaming streaming) {
  const TerminalSize size = command.terminal.value_or(TerminalSize{0, 0});
  const uint64_t output_limit = streaming.output ? 0 : sandbox.budget.output;
  const bool is_open_ended = (command.background || command.terminal) && !command.timeout;
  return {.type = Type::command,
          .payload = protocol::encode(protocol::Command{command.arguments,
                                                        to_environment(command.env),
                                                        command.folder,
                                                        {size.columns, size.rows},
                                                        output_limit}),
          .input = command.input,
          .takes_input = true,
          .streaming = streaming,
          .output_limit = output_limit,
          .timeout = is_open_ended
                         ? std::nullopt
                         : std::optional(command.timeout.value_or(sandbox.budget.timeout)),
          .keeps_session = command.keeps_session};
}

// A streamed transfer goes at the caller's pace, so only the session's life bounds it.
inline Job transfer(Type type, std::string payload, const Sandbox& sandbox, Streaming streaming,
                    std::optional<std::string_view> input = std::nullopt) {
  return {.type = type,
          .payload = std::move(payload),
          .input = input.value_or(""),
          .takes_input = input.has_value(),
          .streaming = streaming,
          .timeout = streaming.input || streaming.output
                         ? std::nullopt
                         : std::optional(sandbox.backend.start_timeout)};
}

inline Job job_for(const ReadFile& read, const Sandbox& sandbox, Streaming streaming) {
  return transfer(Type::read_file, protocol::encode(protocol::Path{read.path}), sandbox, streaming);
}

inline Job job_for(const WriteFile& write, const Sandbox& sandbox, Streaming streaming) {
  return transfer(Type::write_file, protocol::encode(protocol::Path{write.path, write.mode}),
                  sandbox, streaming, write.content);
}

inline Job job_for(const ListFiles& list, const Sandbox& sandbox, Streaming /*streaming*/) {
  return transfer(Type::list_files, protocol::encode(protocol::Path{list.path, 0, list.recursive}),
                  sandbox, {});
}

inline Job job_for(const SaveWorkspace& /*save*/, const Sandbox& sandbox, Streaming streaming) {
  return transfer(Type::save_workspace, {}, sandbox, streaming);
}

inline Job job_for(const RestoreWorkspace& restore, const Sandbox& sandbox, Streaming streaming) {
  return transfer(Type::restore_workspace, {}, sandbox, streaming, restore.archive);
}

inline Job job_for(const Connect& connect, const Sandbox& sandbox, Streaming streaming) {
  return transfer(Type::connect, protocol::encode(uint32_t{connect.port}), sandbox, streaming, "");
}

}  // namespace sandhost::detail
