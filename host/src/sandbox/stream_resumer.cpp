#include "sandbox/stream_resumer.hpp"

#include <algorithm>
#include <exception>
#include <string>
#include <utility>

#include "base/error_text.hpp"
#include "link/resume_handshake.hpp"
#include "sandbox/command_relay.hpp"

namespace sandhost::detail {
namespace {

// Code can break its own stream, so even successful attempts are this far apart.
constexpr Duration kShortestResumePause = 200ms;
constexpr Duration kLongestResumePause = 2s;
// An attempt may take a quarter of the lease, so that one that hangs leaves time for others. It
// gets at least this long.
constexpr Duration kShortestAttemptLimit = 5s;

}  // namespace

StreamResumer::StreamResumer(std::shared_ptr<AsyncPlugin> plugin,
                             std::shared_ptr<SandboxHandle> sandbox,
                             std::shared_ptr<GuestLink> link, std::shared_ptr<CommandRelay> relay)
    : plugin_(std::move(plugin)),
      sandbox_(std::move(sandbox)),
      link_(std::move(link)),
      relay_(std::move(relay)),
      loop_(plugin_->runtime.loop),
      scope_(loop_) {}

void StreamResumer::start() {
  plugin_->runtime.spawn(run(shared_from_this()));
}

Task<> StreamResumer::run(std::shared_ptr<StreamResumer> /*keep_alive*/) {
  const Duration lease = plugin_->config->lease;
  const auto lease_end = loop_.now() + lease;
  std::string why;
  for (Duration pause = kShortestResumePause; !scope_.cancelled() && link_->is_open();
       pause = std::min(2 * pause, kLongestResumePause)) {
    while (loop_.now() < not_before_ && !scope_.cancelled())
      co_await scope_.waker->sleep_until(not_before_);
    if (loop_.now() >= lease_end) {
      link_->close("its connection to the host broke, and could not be resumed within the lease, " +
                   describe_duration(lease) + ": " + why);
      co_return;
    }
    not_before_ = loop_.now() + pause;
    try {
      co_await attempt(loop_.now() + std::max(lease / 4, kShortestAttemptLimit));
      co_return;
    } catch (const Error& error) {
      why = error.what();
      if (error.code() == ErrorCode::sandbox_lost)
        link_->close("its connection to the host ended: " + why);
    } catch (const std::exception& error) {
      why = error.what();
    }
  }
}

Task<> StreamResumer::attempt(Clock::time_point deadline) {
  auto open = [sandbox = sandbox_](PluginInstance&, CallDeadline due) {
    return sandbox->open_new_stream(due);
  };
  Fd stream;
  if (relay_) {
    stream = relay_->open_stream();
  } else {
    stream = co_await plugin_->call(AsyncPlugin::Lane::resume, scope_, deadline, std::move(open));
  }
  const protocol::ResumeRequest request = link_->next_resume_request();
  const ResumeAnswer answer = co_await ask_to_resume(loop_, stream, request, scope_, deadline);
  if (!answer.reply.is_alive) throw Error(ErrorCode::sandbox_lost, "its guest has exited");
  plugin_->runtime.log(LogLevel::info, "backend {}: a sandbox's stream broke, and was resumed",
                       plugin_->backend.name);
  not_before_ = loop_.now() + kShortestResumePause;
  link_->resume(std::move(stream), answer.reply.received, answer.rest);
}

}  // namespace sandhost::detail
