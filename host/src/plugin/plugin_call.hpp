// The host's side of one call into a plugin.
#pragma once

#include <sandhost/plugin.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "plugin/plugin_instance.hpp"

namespace sandhost::detail {

// The sandhost_call of one call, which collects the plugin's explanation of a failure.
class PluginCall : public sandhost_call {
 public:
  explicit PluginCall(CallDeadline deadline)
      : sandhost_call{
            sizeof(sandhost_call), deadline.cancel_fd,
            static_cast<uint64_t>(
                std::max(std::chrono::ceil<Duration>(deadline.time - Clock::now()), 1ms).count()),
            [](sandhost_call* self, sandhost_text message) {
              static_cast<PluginCall*>(self)->why_ =
                  plugin::view(message).substr(0, kMaxExplanationBytes);
            }} {}

  // Throws the Error that `code` stands for, unless it is SANDHOST_OK.
  void check(sandhost_code code) const {
    if (code == SANDHOST_OK) return;
    std::string why = why_.substr(0, why_.find_last_not_of(" \n") + 1);
    if (why.empty()) why = fmt::format("the plugin failed with code {} and gave no reason", code);
    if (code == SANDHOST_REFUSED) throw Error(ErrorCode::refused, why);
    if (code == SANDHOST_LOST) throw Error(ErrorCode::sandbox_lost, why);
    throw Error(code == SANDHOST_MISCONFIGURED ? ErrorCode::misconfigured : ErrorCode::unavailable,
                why);
  }

 private:
  static constexpr size_t kMaxExplanationBytes = 8192;

  std::string why_;
};

}  // namespace sandhost::detail
