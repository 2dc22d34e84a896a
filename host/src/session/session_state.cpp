#include "session/session_state.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "admission/queueing.hpp"
#include "base/error_text.hpp"
#include "session/session_table.hpp"
#include "session/upkeep.hpp"

namespace sandhost::detail {
namespace {

constexpr unsigned kMaxOperationsPerSession = 1024;

}  // namespace

SessionState::SessionState(SessionTable& owner, SessionKey name)
    : table(owner),
      key(std::move(name)),
      backends(owner.backends),
      turns(1, backends->config.queue.size),
      // The host's own work on the session must find room in the queue.
      lock(1, backends->config.queue.size + kMaxOperationsPerSession),
      lookup(1, backends->config.queue.size),
      timer(owner.runtime.loop, [this] { tend(*this); }) {}

SessionState::~SessionState() {
  table.forget(key);
}

void SessionState::check_access(const Client* asker) const {
  const Config& config = backends->config;
  config.require_access(asker, sandbox->backend.name);
  // A session that has fallen back may still have the policy of the backend that it asked for.
  const BackendConfig& asked = config.backend(record.settings.backend);
  if (asked.has_own_policy) config.require_access(asker, asked.name);
}

void SessionState::check_backend_of(const Request& cell, const std::string& cell_language) const {
  const SessionSettings& settings = record.settings;
  if (!cell.image.empty() && cell.image != sandbox->backend.options["image"].text) {
    throw Error(ErrorCode::bad_request,
                "this session's image was fixed when it opened, and is not " + quote(cell.image) +
                    "; open another session");
  }
  const Config& config = backends->config;
  // A session that fell back and kept its policy does not count as being on the fallback.
  const BackendConfig& actual = sandbox->backend;
  const std::string& here =
      actual.policy == config.backend(actual.name).policy ? actual.name : settings.backend;
  const auto require_here = [&](const std::string& wanted, const char* cause) {
    if (wanted == settings.backend || wanted == here) return;
    throw Error(ErrorCode::bad_request,
                fmt::format("this session is on backend {}, and cannot move to {}{}", quote(here),
                            quote(wanted), cause));
  };
  if (!cell.backend.empty()) return require_here(cell.backend, "");

  constexpr const char* kRouted =
      ", where a route sends this cell's labels or language; run it in a session of its own";
  const Route* own = config.find_route(cell_language, cell.labels);
  if (own && !own->labels.empty()) require_here(own->backend, kRouted);
  if (!settings.is_routed) return;
  // A route may also match on the cell's language, or on the session's labels with the cell's.
  Dictionary labels = cell.labels;
  labels.insert(settings.labels.begin(), settings.labels.end());
  const Route* joint = config.find_route(cell_language, labels);
  if (joint && !(joint->labels.empty() && joint->language.empty())) {
    require_here(joint->backend, kRouted);
  }
}

Task<FairSemaphore::Permit> SessionState::take_lock(OperationState& operation) {
  if (waiting_save) waiting_save->cancel();
  return acquire_permit(lock, operation);
}

void SessionState::add_notice(std::string text) {
  if (record.notes.size() >= kMaxNotices || std::ranges::count(record.notes, text) > 0) return;
  record.notes.push_back(std::move(text));
  has_shown_notices = false;
}

void SessionState::give_notices(Result& result, bool runs_code) {
  if (has_shown_notices && !runs_code) return;
  result.warnings.insert(result.warnings.end(), record.notes.begin(), record.notes.end());
  // One of the notes may be that the working folder has moved.
  if (!record.notes.empty()) result.workspace = record.workspace;
  if (!save_problem.empty()) result.warnings.push_back(save_problem);
  has_shown_notices = true;
  if (!runs_code) return;
  record.notes.clear();
  save_problem.clear();
}

SessionActivity::SessionActivity(SessionState& session, OperationState& operation, Kind kind)
    : session_(session), operation_(operation), kind_(kind) {
  if (session.operations >= kMaxOperationsPerSession) {
    throw Error(
        ErrorCode::queue_full,
        fmt::format("this session already has {} operations under way", session.operations));
  }
  ++session_.operations;
  ++session_.changes;
  if (kind_ != Kind::idle) ++session_.busy;
  if (kind_ == Kind::timed) session_.timed.insert(&operation_);
}

SessionActivity::~SessionActivity() {
  --session_.operations;
  ++session_.changes;
  if (kind_ != Kind::idle) --session_.busy;
  if (kind_ == Kind::timed) session_.timed.erase(session_.timed.find(&operation_));
  session_.last_active = Clock::now();
  if (session_.is_durable && session_.sandbox) session_.timer.set(session_.last_active);
}

OwnOperation::OwnOperation(const SessionState& session) : waker_(session.table.runtime.loop) {
  Runtime& runtime = session.table.runtime;
  // The client's name gives the work its fair place in queues.
  const std::string& name = session.key.client;
  state_ = std::make_shared<OperationState>(
      &runtime.loop, Streaming{},
      name.empty() ? nullptr : std::make_shared<Client>(Client{.name = name}),
      std::make_shared<BufferBudget::Share>(runtime.buffers, name, 0));
  state_->waker = &waker_;
}

}  // namespace sandhost::detail
