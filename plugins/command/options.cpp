#include "options.hpp"

#include <sandhost/guest.h>
#include <sandhost/plugin.hpp>

#include <algorithm>

namespace sandhost::bundled::command {
namespace {

constexpr std::string_view kGuestPlaceholder = "{guest}";
constexpr std::string_view kUnconfined = "unconfined";

std::string_view text_option(const sandhost_backend_config& config, std::string_view name) {
  return plugin::view(config.option(&config, plugin::text(name)));
}

void put_guest_path(std::string& word, std::string_view path) {
  for (size_t at = 0; (at = word.find(kGuestPlaceholder, at)) != std::string::npos;
       at += path.size()) {
    word.replace(at, kGuestPlaceholder.size(), path);
  }
}

}  // namespace

CommandOptions::CommandOptions(const sandhost_backend_config& config)
    : start(plugin::list_option(config, "start")),
      is_unconfined(text_option(config, kUnconfined) == "true"),
      isolation(is_unconfined ? kUnconfined : text_option(config, "isolation")),
      abilities(plugin::list_option(config, "abilities")),
      enforces(plugin::list_option(config, "enforces")),
      variables(plugin::list_option(config, "pass_env")) {
  if (start.empty() || start[0].empty()) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "the option `start` must be the command that starts the guest, such as "
                        "[ssh, box, jail, /opt/sandhost-guest]");
  }
  for (std::string& word : start) put_guest_path(word, plugin::view(config.guest_path));
  // This one word means the same with or without a shell. All other flags go over the stream.
  start.emplace_back(SANDHOST_GUEST_SURVEY);
  if (isolation.empty()) isolation = "command";
  variables.insert(variables.end(),
                   {"PATH", "HOME", "USER", "LOGNAME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"});
}

bool CommandOptions::states(std::string_view claim) const {
  return std::ranges::count(abilities, claim) + std::ranges::count(enforces, claim) > 0;
}

}  // namespace sandhost::bundled::command
