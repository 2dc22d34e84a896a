#include "dispatch/script.hpp"

#include "dispatch/request_jobs.hpp"

namespace sandhost::detail {
namespace {

// A stream that is this slow to begin is taken to be idle, as a terminal is.
constexpr Duration kFirstInputPatience = 250ms;
// Nobody sends heartbeats, so the lease must outlast the run and the return of its files.
constexpr Duration kLeaseMargin = 1h;

void check_script_size(size_t size, uint64_t max_bytes) {
  if (size <= max_bytes) return;
  throw Error(kRefused,
              "it takes each request whole, so the code, files and standard input together may be "
              "at most " +
                  describe_size(max_bytes) + "; use another mode or backend for more");
}

Task<> gather_input(std::string& input, Duration patience, uint64_t max_bytes,
                    OperationState& progress) {
  const auto began = Clock::now();
  while (const auto piece = progress.take_input()) {
    progress.check_cancelled();
    check_script_size((input += *piece).size(), max_bytes);
    if (!piece->empty()) continue;
    const auto deadline = began + (progress.input_was_taken ? patience : kFirstInputPatience);
    if (Clock::now() >= deadline && !progress.input_was_taken) break;
    if (Clock::now() >= deadline) {
      throw Error(kRefused,
                  "it takes each request whole, so it has no live input; close standard input, or "
                  "use another mode or backend");
    }
    co_await progress.waker->sleep_until(deadline);
  }
}

void append(protocol::Buffer& script, uint32_t channel, const Job& job, uint64_t max_bytes) {
  check_script_size(script.size() + job.payload.size() + job.input.size(), max_bytes);
  script.append_frame(channel, job.type, job.payload);
  if (!job.input.empty()) script.append_frame(channel, Type::input, job.input);
  if (job.takes_input) script.append_frame(channel, Type::input_end, {});
  check_script_size(script.size(), max_bytes);
}

}  // namespace

Task<Script> write_script(Request& request, const std::string& language,
                          const BackendConfig& backend, ResolvedLimits budget, const Traits& traits,
                          const Config& config, OperationState& progress) {
  // The host goes through the same jobs, and no credit reaches it sooner than the guest's output.
  const uint64_t max_bytes = std::min<uint64_t>(traits.max_script_bytes, protocol::kWindowBytes);
  co_await gather_input(request.input, backend.start_timeout, max_bytes, progress);
  const Job run = job_for(request, language, backend, budget, {});
  const Duration timeout = run.timeout.value_or(budget.timeout);

  protocol::Buffer script;
  const protocol::Setup setup{static_cast<uint64_t>((timeout + kLeaseMargin).count()),
                              to_environment(backend.env)};
  script.append_frame(0, Type::setup, protocol::encode(setup));
  script.append_frame(0, Type::timeout, protocol::encode<uint64_t>(timeout.count()));
  uint32_t channel = 0;
  if (traits.enforcement.confines)
    script.append_frame(++channel, Type::confine, Enforcement::confinement(*config.policy, {}));
  for (const File& file : request.files)
    append(script, ++channel, job_for(file, backend), max_bytes);
  append(script, ++channel, run, max_bytes);
  co_return Script{std::string(script.bytes()), timeout};
}

}  // namespace sandhost::detail
