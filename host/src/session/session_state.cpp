#include "session/session_state.hpp"

#include <fmt/core.h>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

constexpr unsigned kMaxOperationsPerSession = 1024;

}  // namespace

SessionState::SessionState(BackendSetPtr opened_in, SessionKey name, Callback on_timer)
    : backends(std::move(opened_in)),
      key(std::move(name)),
      start_up(1, backends->config.queue.size),
      turns(1, backends->config.queue.size),
      timer(backends->runtime.loop, std::move(on_timer)) {}

void SessionState::check_access(const Client* client) const {
  backends->config.require_access(client, sandbox ? sandbox->backend.name : asked_backend);
}

void SessionState::check_backend_of(const Request& cell, const std::string& cell_language) const {
  const std::string& actual = sandbox->backend.name;
  const auto require_here = [&](const std::string& wanted, const char* cause) {
    if (wanted == asked_backend || wanted == actual) return;
    throw Error(ErrorCode::bad_request,
                fmt::format("this session is on backend {}, and cannot move to {}{}", quote(actual),
                            quote(wanted), cause));
  };
  if (!cell.backend.empty()) return require_here(cell.backend, "");

  constexpr const char* kRouted =
      ", where a route sends this cell's labels or language; run it in a session of its own";
  const Config& config = backends->config;
  const Route* own = config.find_route(cell_language, cell.labels);
  if (own && !own->labels.empty()) require_here(own->backend, kRouted);
  if (!routed_by) return;
  // A route may also match on the cell's language, or on the session's labels with the cell's.
  Dictionary labels = cell.labels;
  labels.insert(routed_by->begin(), routed_by->end());
  const Route* joint = config.find_route(cell_language, labels);
  if (joint && !(joint->labels.empty() && joint->language.empty())) {
    require_here(joint->backend, kRouted);
  }
}

SessionActivity::SessionActivity(SessionState& session, bool keeps_it_busy)
    : session_(session), keeps_it_busy_(keeps_it_busy) {
  if (session.operations >= kMaxOperationsPerSession) {
    throw Error(
        ErrorCode::queue_full,
        fmt::format("this session already has {} operations under way", session.operations));
  }
  ++session_.operations;
  if (keeps_it_busy_) ++session_.busy;
}

SessionActivity::~SessionActivity() {
  --session_.operations;
  if (keeps_it_busy_) --session_.busy;
  session_.last_active = Clock::now();
}

}  // namespace sandhost::detail
