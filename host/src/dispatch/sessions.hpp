// Opens sessions, finds them, and ends them.
#pragma once

#include "dispatch/attempts.hpp"
#include "dispatch/forwarder.hpp"
#include "runtime/gate.hpp"

namespace sandhost::detail {

// Each client has its own names.
struct SessionKey {
  std::string client;
  std::string id;

  auto operator<=>(const SessionKey&) const = default;
};

struct SessionState {
  SessionState(ContextPtr opened_in, SessionKey name, Callback on_timer)
      : context(std::move(opened_in)),
        key(std::move(name)),
        start_up(1, context->config.queue.size),
        turns(1, context->config.queue.size),
        timer(context->runtime.loop, std::move(on_timer)) {}

  // Throws the Error that says why, if it has ended.
  void check_open() const {
    if (ending) throw Error(*ending);
  }
  // Throws Error if the cell names another backend, or the config's routes would send it to one.
  void check_backend_of(const Request& cell, const std::string& cell_language) const;

  const ContextPtr context;
  const SessionKey key;
  std::string opening;
  std::string language;
  // Not the one that it is on, after a fallback.
  std::string asked_backend;
  // The labels that chose its backend. Unset if the caller named one.
  std::optional<Dictionary> routed_by;
  // Null while it opens.
  std::shared_ptr<Sandbox> sandbox;
  // Both are held while it opens, and the second by each run.
  Gate start_up;
  Gate turns;
  std::map<uint16_t, Forwarder> forwarders;
  std::optional<Error> ending;
  // Its actions that are waiting for a place, which its end must cut short.
  std::set<OperationState*> queued;
  // A Session handle goes on giving the client that opened it, so later rights are kept here.
  std::shared_ptr<const Client> opened_by;
  std::shared_ptr<const Client> current_client;

  Timer timer;
  Clock::time_point opened = Clock::now();
  Clock::time_point last_active = opened;
  unsigned busy = 0;
  unsigned operations = 0;
};

using SessionPtr = std::shared_ptr<SessionState>;

class Sessions {
 public:
  explicit Sessions(Runtime& runtime) : runtime_(runtime) {}

  // Takes the name at once, so that later requests line up behind the opening. Fills in `session`
  // and its first `turn`, which must be let go of first.
  Task<> open(ContextPtr context, const OpenSession& options, OperationState& progress,
              Result& result, SessionPtr& session, Gate::Pass& turn);
  // Whether there is or lately was one of this name.
  bool knows(const SessionKey& key) const { return open_.contains(key) || ended_.contains(key); }
  // Throws an Error that says whether it is unknown or has ended, and how.
  SessionPtr find(const SessionKey& key) const;
  // Ends once its sandbox is gone.
  Task<> close(SessionKey key, std::string opening);
  void close_all();
  void update_client(const std::shared_ptr<const Client>& client);
  void close_all_of(const std::string& client);
  size_t count() const { return open_.size(); }

 private:
  void check_room(const Config& config, const Client* client);
  void forget(const SessionKey& key);
  void check_clocks(const SessionKey& key);
  void end(const SessionPtr& session, const char* name, const std::string& how);

  Runtime& runtime_;
  std::map<SessionKey, SessionPtr> open_;
  std::map<std::string, size_t> open_by_client_;
  std::map<SessionKey, Error> ended_;
  std::deque<SessionKey> ended_order_;
};

}  // namespace sandhost::detail
