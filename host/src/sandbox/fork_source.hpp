// The loop's handle on a template.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "plugin/async_plugin.hpp"

namespace sandhost::detail {

// Owns a template, which is made for its first fork and is ended in the background when this is
// dropped. Its forks live on. Use it only on the loop.
class ForkSource {
 public:
  ForkSource(std::shared_ptr<AsyncPlugin> plugin, TemplateSpec spec)
      : plugin_(std::move(plugin)), slot_(std::make_shared<TemplateSlot>(std::move(spec))) {}
  ForkSource(const ForkSource&) = delete;
  ForkSource& operator=(const ForkSource&) = delete;
  ~ForkSource() {
    if (is_used_) plugin_->close_template(std::move(slot_));
  }

  // Returns what PluginInstance::start takes in order to fork.
  std::shared_ptr<TemplateSlot> use() {
    is_used_ = true;
    return slot_;
  }

  // The revision at which a fork last listed the template's files.
  std::optional<uint64_t> listed_revision;
  // The memory that the template holds, which is zero until its files have been listed.
  uint64_t memory_bytes = 0;
  // Until this time requests are outrunning the forks, which are then not warmed, since that only
  // moves work ahead and would make the waiting longer.
  Clock::time_point hurried_until;

 private:
  const std::shared_ptr<AsyncPlugin> plugin_;
  std::shared_ptr<TemplateSlot> slot_;
  bool is_used_ = false;
};

}  // namespace sandhost::detail
