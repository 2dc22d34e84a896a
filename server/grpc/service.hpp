#pragma once

#include <set>

#include "backend_health.hpp"
#include "ledger.hpp"
#include "listener.hpp"
#include "core/metrics.hpp"
#include "readiness.hpp"
#include "core/replica.hpp"

namespace sandhost::server {

// The proto's methods. It lives on the loop.
class Service {
 public:
  enum class Phase : uint8_t {
    serving,
    draining,  // Only open sessions get anything new.
    stopping,  // The host is closing.
    stopped,   // The queue is about to shut, and must be asked for no more calls.
  };

  Service(const Host& host, Listener& listener, Metrics& metrics, Settings settings);

  // Also ends whatever the new settings no longer allow a client.
  void configure(Settings settings);
  void enter(Phase phase);
  bool has_work() const { return !jobs_.empty(); }
  void forget_old_ids();
  // Cuts off the calls whose results have waited too long to be read, which frees their memory.
  void drop_unread_results();

 private:
  // What is kept for each client.
  struct Account {
    Ledger ledger;
    std::multimap<std::string, Job*> cancellable;
    // Each of its calls holds a copy.
    std::shared_ptr<void> call_token = std::make_shared<char>();
    std::shared_ptr<uint64_t> unsent_repeats = std::make_shared<uint64_t>();
  };
  // What a job's end must know of its start.
  struct Origin {
    std::string client;
    // The account outlives a client that a reload removes.
    std::shared_ptr<Account> account;
    const char* method;
    std::string id;
    std::string run_id;
    std::string cancel_id;
    bool is_run;
    bool is_in_session;
  };

  // `ask` is one of the generated Request methods.
  template <class Shape, class Generated, class Ask, class Handle>
  void listen(Generated& methods, const char* method, Ask ask, Handle handle);
  // Only for clients, and within their quotas.
  template <class Shape, class Ask, class Handle>
  void serve(const char* method, Ask ask, Handle handle);
  template <class Shape, class Ask, class Field>
  void serve_action(const char* method, Ask ask, Field field);
  void guard(const CallPtr& call, const std::function<void()>& work);
  void admit(Call& call);
  const std::shared_ptr<Account>& account_of(const Call& call);

  void start(const CallPtr& call, v1::Start& request);
  void check_and_localise(Action& action) const;
  Answer conclude(const Origin& origin, Job& job, Result result);
  bool cancel(const Call& call, const std::string& id);
  void list_backends(
      const std::shared_ptr<UnaryCall<v1::ListBackendsRequest, v1::ListBackendsResponse>>& call);

  const Host& host_;
  Listener& listener_;
  Metrics& metrics_;
  Settings settings_;
  const Replica replica_;
  BackendHealth health_;
  Readiness readiness_;
  Phase phase_ = Phase::serving;
  std::map<std::string, std::shared_ptr<Account>> accounts_;
  std::set<JobPtr> jobs_;
  // The calls that have started an action, or repeated one. Each takes itself out as it goes.
  std::shared_ptr<std::set<Call*>> calls_ = std::make_shared<std::set<Call*>>();
};

}  // namespace sandhost::server
