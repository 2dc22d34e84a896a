// Gives a link a new stream when its old one breaks, by way of SANDHOST_EXTENSION_RESUME or a
// CommandRelay.
#pragma once

#include <memory>

#include "link/guest_link.hpp"
#include "plugin/async_plugin.hpp"
#include "runtime/cancel_scope.hpp"

namespace sandhost::detail {

class CommandRelay;

// Resumes one sandbox's stream. Make it with make_shared, and use it only on the loop.
class StreamResumer : public std::enable_shared_from_this<StreamResumer> {
 public:
  // If `relay` is not null, it gives the streams in place of the plugin.
  StreamResumer(std::shared_ptr<AsyncPlugin> plugin, std::shared_ptr<SandboxHandle> sandbox,
                std::shared_ptr<GuestLink> link, std::shared_ptr<CommandRelay> relay);

  // Tries in the background until the link has a stream again. Closes the link if the sandbox has
  // ended, or if its lease runs out first.
  void start();
  // Gives up for good. Call it once the link has closed.
  void stop() { scope_.cancel("the link has closed"); }

 private:
  Task<> run(std::shared_ptr<StreamResumer> keep_alive);
  Task<> attempt(Clock::time_point deadline);

  const std::shared_ptr<AsyncPlugin> plugin_;
  const std::shared_ptr<SandboxHandle> sandbox_;
  const std::shared_ptr<GuestLink> link_;
  const std::shared_ptr<CommandRelay> relay_;
  Loop& loop_;
  BackgroundScope scope_;
  Clock::time_point not_before_;
};

}  // namespace sandhost::detail
