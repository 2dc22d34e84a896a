#include "session/placement.hpp"

#include <fmt/core.h>

#include "base/error_text.hpp"
#include "config/candidates.hpp"
#include "config/limits.hpp"

namespace sandhost::detail {
namespace {

void override_limits(Limits& limits, const Limits& given) {
  for (const auto member :
       {&Limits::memory, &Limits::processes, &Limits::disk, &Limits::output, &Limits::gpus}) {
    if (given.*member) limits.*member = given.*member;
  }
  if (given.cpus) limits.cpus = given.cpus;
  if (given.cpu_time) limits.cpu_time = given.cpu_time;
}

// A session stays on its backend when only the default has changed.
std::string backend_to_keep(const Config& config, const SessionSettings& kept, const Route* route) {
  return kept.is_routed && (route || config.is_backend_forced) ? "" : kept.backend;
}

}  // namespace

SessionSettings place_session(const Config& config, const Client* client,
                              const SessionSettings* kept, const OpenSession& given) {
  SessionSettings settings = kept ? *kept : SessionSettings{.is_routed = true};
  settings.language = config.language(given.language.empty() ? settings.language : given.language);
  override_limits(settings.limits, given.limits);
  if (!given.env.empty()) settings.env = given.env;
  if (!given.labels.empty()) settings.labels = given.labels;

  const Route* route = config.find_route(settings.language, settings.labels);
  std::string named = given.backend;
  if (kept && named.empty()) named = backend_to_keep(config, settings, route);
  // A caller who moves a session may not know its labels, which may be why it is confined as it is.
  if (kept && kept->is_routed && given.labels.empty() && !named.empty() && route &&
      !route->labels.empty() && route->backend != named) {
    throw Error(ErrorCode::bad_request,
                fmt::format("a route sends this session's labels to backend {}, so it cannot move "
                            "to {}; give it other `labels`",
                            quote(route->backend), quote(named)));
  }
  const BackendConfig& backend = config.route(named, settings.language, settings.labels, client);
  ResolvedLimits::resolve(backend, settings.limits);
  if (!given.backend.empty() && (!kept || given.backend != kept->backend)) {
    settings.is_routed = false;
    // A caller who moves a session to another backend expects one of that backend's images.
    if (!offers_image(backend, settings.image.value_or(""))) settings.image.reset();
  }
  if (!given.image.empty()) settings.image = given.image;
  require_image(backend, settings.image.value_or(""));
  settings.backend = backend.name;
  return settings;
}

}  // namespace sandhost::detail
