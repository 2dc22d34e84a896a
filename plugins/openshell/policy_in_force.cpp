#include "openshell/policy_in_force.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <exception>
#include <iterator>
#include <utility>

namespace sandhost::bundled::openshell {
namespace {

// A supervisor asks for its policy every ten seconds, so the watcher usually learns of a change
// before the sandbox does.
constexpr std::chrono::milliseconds kWatchInterval = 5s;
constexpr auto kWatchCallTime = 30s;
constexpr int kFailuresBeforeWarning = 3;
constexpr int kRefusalsBeforeEnding = 6;

constexpr const char* kGlobalPolicyReason =
    "the gateway has a global policy, which replaces sandhost's and may open the network; remove "
    "it with `openshell policy delete --global`, or set the option `accept_gateway_policy: true` "
    "to run under it";

}  // namespace

void refuse_global_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                          const Deadline& deadline) {
  if (gateway.has_global_policy(sandbox, deadline))
    throw Error(SANDHOST_REFUSED, kGlobalPolicyReason);
}

void require_loaded_policy(const GatewayClient& gateway, const SandboxState& sandbox,
                           const Deadline& deadline) {
  if (const auto reason = gateway.policy_rejection(sandbox, deadline))
    throw Error(SANDHOST_MISCONFIGURED, "OpenShell's supervisor rejected the policy: " + *reason);
}

GlobalPolicyWatcher::GlobalPolicyWatcher(std::string protocol, Message warn)
    : protocol_(std::move(protocol)),
      warn_(std::move(warn)),
      stop_(make_socket_pair(SOCK_STREAM)) {}

GlobalPolicyWatcher::~GlobalPolicyWatcher() {
  ::shutdown(stop_.near.get(), SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

void GlobalPolicyWatcher::add(Watched watched) {
  const std::scoped_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { run(); });
  const std::string name = watched.sandbox.name;
  watched_.emplace(name, std::move(watched));
}

void GlobalPolicyWatcher::remove(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  watched_.erase(name);
}

void GlobalPolicyWatcher::run() {
  std::map<std::string, Inquiry> inquiries;
  pollfd stopped{stop_.far.get(), POLLIN, 0};
  for (size_t round = 0; ::poll(&stopped, 1, static_cast<int>(kWatchInterval.count())) <= 0;
       ++round) {
    // Each round asks about another sandbox, so that one that has been deleted hides nothing.
    std::map<std::string, Watched> samples;
    std::unique_lock lock(mutex_);
    for (size_t index = 0; const auto& [name, each] : watched_) {
      const auto sample = samples.try_emplace(each.gateway.route.address.url, each).first;
      if (index++ == round % watched_.size()) sample->second = each;
    }
    lock.unlock();
    std::erase_if(inquiries, [&](const auto& each) { return !samples.contains(each.first); });
    for (const auto& [url, sample] : samples) {
      if (const std::string reason = ask(sample, inquiries[url]); !reason.empty())
        end_all_on(url, reason);
    }
  }
}

// A gateway that is restarting must not end a session, so only lasting refusals do.
std::string GlobalPolicyWatcher::ask(const Watched& sample, Inquiry& inquiry) const {
  std::string failure;
  bool is_refusal = false;
  try {
    const Deadline deadline(kWatchCallTime, stop_.far.get());
    // The client is kept until a call fails, which spares asking for the gateway's version.
    if (!inquiry.client) inquiry.client.emplace(sample.gateway, protocol_, deadline);
    const bool is_replaced = inquiry.client->has_global_policy(sample.sandbox, deadline);
    inquiry.failures = inquiry.refusals = 0;
    return is_replaced ? kGlobalPolicyReason : "";
  } catch (const Error& error) {
    failure = error.what();
    is_refusal = error.code() == SANDHOST_MISCONFIGURED;
  } catch (const std::exception& error) {
    failure = error.what();
  }
  inquiry.client.reset();
  const std::string what = "it is not known whether a global policy is in force: " + failure;
  if (++inquiry.failures == kFailuresBeforeWarning) warn_(what);
  return is_refusal && ++inquiry.refusals >= kRefusalsBeforeEnding ? what : "";
}

void GlobalPolicyWatcher::end_all_on(const std::string& url, const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  for (auto each = watched_.begin(); each != watched_.end();) {
    const bool is_on_it = each->second.gateway.route.address.url == url;
    if (is_on_it) each->second.end(reason);
    each = is_on_it ? watched_.erase(each) : std::next(each);
  }
}

}  // namespace sandhost::bundled::openshell
