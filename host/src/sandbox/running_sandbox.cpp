#include "sandbox/running_sandbox.hpp"

#include <algorithm>
#include <utility>

#include "sandbox/command_relay.hpp"

namespace sandhost::detail {
namespace {

Task<> destroy_and_log(std::shared_ptr<AsyncPlugin> plugin, std::shared_ptr<SandboxHandle> handle,
                       WaitGroup::Member /*cleanup*/) {
  try {
    co_await plugin->destroy(std::move(handle));
  } catch (const PluginTimeout& error) {
    plugin->runtime.log(LogLevel::error, "backend {}: {}", plugin->backend.name, error.what());
  }
}

}  // namespace

RunningSandbox::RunningSandbox(std::shared_ptr<AsyncPlugin> plugin, StartedSandbox started,
                               const protocol::Setup& setup, GuestLink::Direction direction,
                               const ResolvedLimits& made_with, WaitGroup::Member cleanup)
    : backend(plugin->backend),
      isolation(std::move(started.isolation)),
      is_forked(started.is_forked),
      stamp(started.stamp),
      limits(made_with),
      plugin_(std::move(plugin)),
      handle_(std::move(started.handle)),
      cleanup_(std::move(cleanup)),
      can_inspect_(started.can_inspect) {
  try {
    std::shared_ptr<CommandRelay> relay;
    if (started.commands) {
      relay = std::make_shared<CommandRelay>(plugin_, handle_, std::move(started.commands));
      started.stream = relay->open_stream();
      started.can_resume = true;
    }
    link_ = std::make_shared<GuestLink>(
        plugin_->runtime.loop, std::move(started.stream), setup, direction,
        started.can_resume ? std::optional(resumer_callbacks()) : std::nullopt);
    if (started.can_resume)
      resumer_ = std::make_shared<StreamResumer>(plugin_, handle_, link_, relay);
  } catch (...) {
    started.stream.reset();
    link_.reset();
    destroy_in_background();
    throw;
  }
}

RunningSandbox::~RunningSandbox() {
  link_->close({});
  early_writes.clear();
  if (handle_) destroy_in_background();
}

GuestLink::Resumer RunningSandbox::resumer_callbacks() {
  return {.start = [this] { resumer_->start(); },
          .stop =
              [this] {
                if (resumer_) std::exchange(resumer_, nullptr)->stop();
              }};
}

void RunningSandbox::destroy_in_background() {
  plugin_->runtime.spawn(destroy_and_log(plugin_, std::move(handle_), std::move(cleanup_)));
}

void RunningSandbox::use_proxy(std::shared_ptr<Proxy> proxy) {
  egress = serve_sandbox(std::move(proxy), link_, backend.name);
}

Task<> RunningSandbox::destroy(std::string why) {
  link_->close(why);
  co_await plugin_->destroy(std::move(handle_));
}

Task<bool> RunningSandbox::ran_out_of_memory() {
  if (!can_inspect_ || !handle_) co_return false;
  const uint32_t kills = co_await plugin_->out_of_memory_kills(handle_);
  co_return kills > std::exchange(kills_seen_, std::max(kills, kills_seen_));
}

}  // namespace sandhost::detail
