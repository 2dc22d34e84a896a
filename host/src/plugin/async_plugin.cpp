#include "plugin/async_plugin.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

// A call that hangs keeps its place in its lane, so this also bounds the abandoned threads.
constexpr size_t kPluginLaneWidth = 64;

// Returns how long the host waits for a plugin to close, or to return from an abandoned call. Such
// a call may finish requests to its engine that cannot be cancelled, and then remove what they
// made. The bundled plugins allow themselves up to 90 seconds for that. The wait is never longer,
// because it is also how long a plugin that hangs keeps the process alive.
Duration cleanup_time(const BackendConfig& backend) {
  return std::clamp<Duration>(3 * backend.start_timeout, 5s, 90s);
}

std::string describe_silence(const BackendConfig& backend) {
  return fmt::format("the plugin {} did not answer within start_timeout, {}", quote(backend.plugin),
                     describe_duration(backend.start_timeout));
}

// Holding `plugin` delays its close until the call has returned or been given up.
Task<> wait_for_cleanup(std::shared_ptr<AsyncPlugin> plugin, BlockingHandle pending,
                        WaitGroup::Member /*member*/) {
  Runtime& runtime = plugin->runtime;
  const BackendConfig& backend = plugin->backend;
  const auto deadline = runtime.loop.now() + cleanup_time(backend);
  const bool has_returned = co_await pending.wait(runtime.loop, deadline);
  if (has_returned) co_return;
  runtime.log(LogLevel::error,
              "backend {}: a call to the plugin {} has not returned, and may leave a sandbox over",
              backend.name, quote(backend.plugin));
}

// The plugin closes when its last owner lets go. That is this job, unless an abandoned call is
// still running. The job has a lane to itself, because the others may be full of such calls.
Task<> close_plugin(Runtime& runtime, std::shared_ptr<const Config> /*owner of backend*/,
                    const BackendConfig& backend, std::shared_ptr<PluginInstance> instance) {
  auto release = [owned = std::move(instance)](CancelToken&) mutable { owned.reset(); };
  BlockingCall<void> closing = runtime.blocking.start(BlockingLane(1), std::move(release));
  closing.detach();
  const auto deadline = runtime.loop.now() + cleanup_time(backend);
  const bool is_closed = co_await closing.wait(runtime.loop, deadline);
  if (is_closed) co_return;
  runtime.log(LogLevel::error, "backend {}: the plugin {} did not close within {}", backend.name,
              quote(backend.plugin), describe_duration(cleanup_time(backend)));
}

}  // namespace

AsyncPlugin::AsyncPlugin(Runtime& host, std::shared_ptr<const Config> whole_config,
                         const BackendConfig& own_config)
    : runtime(host),
      config(std::move(whole_config)),
      backend(own_config),
      instance_(std::make_shared<PluginInstance>(config, backend, runtime.log)),
      lanes_{BlockingLane(kPluginLaneWidth), BlockingLane(kPluginLaneWidth),
             BlockingLane(kPluginLaneWidth)},
      destroy_lane_{BlockingLane(kPluginLaneWidth)},
      inspect_lane_{BlockingLane(kPluginLaneWidth)} {}

AsyncPlugin::~AsyncPlugin() {
  runtime.spawn(close_plugin(runtime, config, backend, std::move(instance_)));
}

// The plugin has not been called yet, so a failure here must not suggest that code may have run.
int AsyncPlugin::cancel_fd_of(CancelToken& token) {
  try {
    return token.fd();
  } catch (const std::system_error& error) {
    throw Error(ErrorCode::unavailable, error.what());
  }
}

Task<> AsyncPlugin::wait_or_abandon(BlockingHandle& pending, CancelScope& scope,
                                    Clock::time_point deadline) {
  const bool is_done = co_await pending.wait(runtime.loop, deadline, scope);
  if (is_done && !scope.cancelled()) co_return;
  pending.cancel();
  allow_cleanup(std::move(pending), scope.join_cleanup());
  scope.check_cancelled();
  throw PluginTimeout(describe_silence(backend));
}

void AsyncPlugin::allow_cleanup(BlockingHandle pending, WaitGroup::Member member) {
  runtime.spawn(wait_for_cleanup(shared_from_this(), std::move(pending), std::move(member)));
}

// Time in the lane does not count against a job as long as the jobs ahead of it keep finishing.
Task<bool> AsyncPlugin::wait_for_teardown(TeardownLane& lane, BlockingHandle& pending) {
  pending.detach();
  for (;;) {
    const bool was_in_lane = pending.is_in_lane();
    const uint64_t finished_before = lane.finished_calls;
    const bool is_done = co_await pending.wait(runtime.loop, new_deadline() + kReplyGrace);
    if (is_done) break;
    if (!was_in_lane || lane.finished_calls == finished_before) co_return false;
  }
  ++lane.finished_calls;
  co_return true;
}

Task<> AsyncPlugin::destroy(std::shared_ptr<SandboxHandle> sandbox) {
  auto job = [owned = std::move(sandbox)](CancelToken&) { owned->destroy(); };
  BlockingCall<void> pending = runtime.blocking.start(destroy_lane_.lane, std::move(job));
  const bool is_done = co_await wait_for_teardown(destroy_lane_, pending);
  if (is_done) co_return;
  allow_cleanup(std::move(pending), {});
  throw PluginTimeout("a sandbox may be left over: " + describe_silence(backend));
}

void AsyncPlugin::close_template(std::shared_ptr<TemplateSlot> slot) {
  auto job = [owned = std::move(slot)](CancelToken&) { PluginInstance::close_template(*owned); };
  BlockingCall<void> pending = runtime.blocking.start(destroy_lane_.lane, std::move(job));
  pending.detach();
  allow_cleanup(std::move(pending), {});
}

Task<uint32_t> AsyncPlugin::out_of_memory_kills(std::shared_ptr<SandboxHandle> sandbox) {
  auto job = [owned = std::move(sandbox)](CancelToken&) { return owned->out_of_memory_kills(); };
  BlockingCall<uint32_t> pending = runtime.blocking.start(inspect_lane_.lane, std::move(job));
  const bool is_done = co_await wait_for_teardown(inspect_lane_, pending);
  if (is_done) co_return pending.take();
  runtime.log(LogLevel::warning, "backend {}: cannot inspect a sandbox: {}", backend.name,
              describe_silence(backend));
  co_return 0;
}

}  // namespace sandhost::detail
