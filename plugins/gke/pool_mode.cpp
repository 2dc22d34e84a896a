#include "gke/pool_mode.hpp"

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/json.hpp"
#include "gke/attach.hpp"
#include "gke/placement.hpp"
#include "gke/pods.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr auto kExitTimeout = 2s;

Error attached_too_late(const std::string& why) {
  return {SANDHOST_UNAVAILABLE,
          "cannot attach to the pod, which may have stopped waiting for its host: " + why +
              "; if the cluster is that slow, raise the option `attach_timeout`"};
}

class PodSandbox : public plugin::Sandbox {
 public:
  PodSandbox(ClusterPtr cluster, std::string_view id) : cluster_(std::move(cluster)), id_(id) {}
  PodSandbox(const PodSandbox&) = delete;
  PodSandbox& operator=(const PodSandbox&) = delete;
  ~PodSandbox() override {
    try {
      if (!may_exist_) return;
      // A request that got no response may still have created the pod.
      if (pod_.uid.empty()) {
        remove_all_of(cluster_->client, "pods", id_, Deadline::uncancellable());
      } else {
        remove_pod(cluster_->client, pod_, true, Deadline::uncancellable());
      }
    } catch (const std::exception&) {
      cluster_->remove_later(id_);
    }
  }

  Fd start(const PodPlan& plan, const sandhost_sandbox_spec& spec, const Deadline& deadline) {
    const Manifests& manifests = cluster_->manifests;
    const auto pod_waits_until = Clock::now() + manifests.attach_timeout();
    may_exist_ = true;
    pod_ = ObjectRef::of(cluster_->client.create("pods", manifests.pod(plan, spec, deadline.left()),
                                                 Deadline::uncancellable()));
    check_node(*cluster_, plan, "", deadline);
    await_pod(*cluster_, plan, "", deadline);
    RelayedStream relayed = attach(pod_waits_until, deadline);
    relay_ = std::move(relayed.relay);
    return std::move(relayed.stream);
  }

  // An exec that is cut can report success, so only the pod's status says whether the guest has
  // gone.
  Fd resume(const sandhost_call& call) override {
    const Deadline deadline(call);
    relay_.reset();
    has_first_stream_ = false;
    if (has_stopped(cluster_->client, pod_, deadline))
      throw Error(SANDHOST_LOST, "the pod has ended");
    RelayedStream relayed = cluster_->client.exec(
        pod_.name, plugin::GuestCommand(kGuestInContainer).resume().arguments(), deadline);
    relay_ = std::move(relayed.relay);
    return std::move(relayed.stream);
  }

  // The guest reports the out-of-memory kills that it survives, so the cluster is asked only after
  // the guest has gone.
  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override {
    if (!relay_ || !relay_->is_open())
      state.out_of_memory_kills = ran_out_of_memory(cluster_->client, pod_.name, Deadline(call));
  }

  // The guest is the pod's first process, so its exit ends everything in the container. The first
  // exec ends only then, but a later one may never have reached the pod.
  void destroy(const sandhost_call& call) override {
    may_exist_ = false;
    const bool has_ended = has_first_stream_ && relay_->await_exit(kExitTimeout);
    relay_.reset();
    try {
      remove_pod(cluster_->client, pod_, has_ended, Deadline(call).at_most(30s));
    } catch (const Error&) {
      cluster_->remove_later(id_);
      throw;
    }
  }

 private:
  // After `pod_waits_until`, a failure may mean that the pod has given up waiting for the host.
  RelayedStream attach(Clock::time_point pod_waits_until, const Deadline& deadline) {
    const Strings command = plugin::GuestCommand(kGuestInContainer).attach().arguments();
    try {
      return exec_when_reachable(cluster_->client, pod_, command, deadline);
    } catch (const ExecRefused& error) {
      if (Clock::now() < pod_waits_until) throw;
      throw attached_too_late(error.what());
    }
  }

  ClusterPtr cluster_;
  std::string id_;
  ObjectRef pod_;
  bool may_exist_ = false;
  bool has_first_stream_ = true;
  // The relay is null while the stream is broken.
  std::unique_ptr<Relay> relay_;
};

}  // namespace

plugin::Started start_pod(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const Deadline& deadline) {
  cluster->retry_removals();
  return place_sandbox(*cluster, plugin::view(spec.id), deadline, [&](const PodPlan& plan) {
    auto sandbox = std::make_unique<PodSandbox>(cluster, plan.id);
    Fd stream = sandbox->start(plan, spec, deadline);
    return plugin::Started{std::move(sandbox), std::move(stream)};
  });
}

}  // namespace sandhost::bundled::gke
