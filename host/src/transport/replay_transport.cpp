#include "transport/replay_transport.hpp"

#include <algorithm>

#include "base/error_text.hpp"
#include "job/request_jobs.hpp"

namespace sandhost::detail {
namespace {

// Streamed input that has not begun within this time is taken to be idle, as a terminal's is.
constexpr Duration kFirstInputTimeout = 250ms;
// A script has no heartbeats, so the guest's lease must outlast the run and the return of its
// files.
constexpr Duration kLeaseMargin = 1h;

void check_script_size(size_t size, uint64_t max_bytes) {
  if (size <= max_bytes) return;
  throw Error(ErrorCode::refused,
              "it takes each request whole, so the code, files and standard input together may be "
              "at most " +
                  describe_size(max_bytes) + "; use another mode or backend for more");
}

// Moves the caller's streamed input into `input`, until the caller closes it.
Task<> gather_input(std::string& input, Duration timeout, uint64_t max_bytes,
                    OperationState& operation) {
  const auto began = Clock::now();
  while (const auto piece = operation.take_input()) {
    operation.check_cancelled();
    check_script_size((input += *piece).size(), max_bytes);
    if (!piece->empty()) continue;
    const auto deadline = began + (operation.input_was_taken ? timeout : kFirstInputTimeout);
    if (Clock::now() >= deadline && !operation.input_was_taken) break;
    if (Clock::now() >= deadline) {
      throw Error(ErrorCode::refused,
                  "it takes each request whole, so it has no live input; close standard input, or "
                  "use another mode or backend");
    }
    co_await operation.waker->sleep_until(deadline);
  }
}

void append_job(protocol::Buffer& script, uint32_t channel, const GuestJob& job,
                uint64_t max_bytes) {
  check_script_size(script.size() + job.payload.size() + job.input.size(), max_bytes);
  script.append_frame(channel, job.type, job.payload);
  if (!job.input.empty()) script.append_frame(channel, Type::input, job.input);
  if (job.takes_input) script.append_frame(channel, Type::input_end, {});
  check_script_size(script.size(), max_bytes);
}

// The code finds its input empty if none had come by the time that the script was written.
void report_missed_input(OperationState& operation, Result& result) {
  const std::optional<std::string> late = operation.take_input();
  if (!late) return;
  if (late->empty()) {
    result.warnings.emplace_back(
        "standard input was still open, but the code saw it as empty: this backend has no live "
        "input");
    return;
  }
  std::string why =
      "standard input came after the code had started, and this backend has no live input; "
      "have the input ready first, as in a file, or use another mode or backend";
  if (!result.ok()) {
    result.warnings.push_back(std::move(why));
    return;
  }
  result.status = Status::error;
  result.error = Failure::of(ErrorCode::input_too_late, std::move(why));
}

}  // namespace

// No credit can reach the host before the guest's output does, so the input of all of the jobs must
// fit in one window.
uint64_t ReplayTransport::max_script_bytes() const {
  return std::min<uint64_t>(factory_.traits().max_script_bytes, protocol::kWindowBytes);
}

// The jobs must be in the order in which SandboxFactory and `run` open their channels.
ReplayScript ReplayTransport::write_script(const SandboxNeeds& needs,
                                           const ResolvedLimits& limits) const {
  const AsyncPlugin& plugin = factory_.plugin();
  const GuestJob code =
      code_job(*needs.request, needs.language, plugin.backend, limits, {}, Timekeeper::guest);
  const Duration timeout = code.timeout.value_or(limits.timeout);

  protocol::Buffer script;
  const protocol::Setup setup{static_cast<uint64_t>((timeout + kLeaseMargin).count()),
                              to_environment(factory_.traits().enforcement.env),
                              plugin.config->tool_folders};
  script.append_frame(0, Type::setup, protocol::encode(setup));
  uint32_t channel = 0;
  if (factory_.traits().enforcement.confines) {
    script.append_frame(++channel, Type::confine,
                        Enforcement::confinement(*plugin.backend.policy, {}));
  }
  for (const File& file : needs.request->files) {
    append_job(script, ++channel, file_job(file, plugin.backend), max_script_bytes());
  }
  append_job(script, ++channel, code, max_script_bytes());
  return {std::string(script.bytes()), timeout};
}

Task<SandboxPtr> ReplayTransport::acquire(const SandboxNeeds& needs, const ResolvedLimits& limits,
                                          OperationState& operation) {
  if (!needs.request) {
    throw Error(ErrorCode::refused,
                "it takes each request whole, so it has no sessions; use another mode or backend");
  }
  if (!needs.request->tools.empty()) {
    throw Error(ErrorCode::refused,
                "it takes each request whole, so its code cannot call `tools`; use another mode or "
                "backend");
  }
  co_await gather_input(needs.request->input, factory_.plugin().backend.start_timeout,
                        max_script_bytes(), operation);
  ReplayScript script = write_script(needs, limits);
  co_return co_await factory_.create_scripted(limits, std::move(script), operation);
}

Task<> ReplayTransport::run(RunningSandbox& sandbox, const SandboxNeeds& needs,
                            OperationState& operation, Result& result,
                            RepeatFilter* repeat_filter) {
  try {
    co_await send_files(sandbox, *needs.request, operation);
  } catch (const Error& error) {
    if (error.status() != Status::unavailable) throw;
    // The script goes on without the host, so the code may start. Its job will report the loss.
    sandbox.link().close(error.what());
  }
  const Streaming streaming{.output = operation.streaming.output};
  GuestJob job =
      code_job(*needs.request, needs.language, sandbox.backend, sandbox.limits, streaming);
  job.repeat_filter = repeat_filter;
  co_await exchange(sandbox, job, operation, result);
  report_missed_input(operation, result);
}

}  // namespace sandhost::detail
