#include <sys/socket.h>

#include <array>

#include "gke/pods.hpp"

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
      // A request that got no answer may have made the pod all the same.
      if (pod_.uid.empty()) {
        remove_all_of(cluster_->api, "pods", id_, Deadline::uncancellable());
      } else {
        remove_pod(cluster_->api, pod_, true, Deadline::uncancellable());
      }
    } catch (const std::exception&) {
      cluster_->note_leftover(id_);
    }
  }

  Fd start(const sandhost_sandbox_spec& spec, const Deadline& deadline) {
    const Manifests& manifests = cluster_->manifests;
    const auto keeper_deadline = Clock::now() + manifests.attach_timeout();
    may_exist_ = true;
    pod_ = Identity::of(
        cluster_->api.create("pods", manifests.pod("sandhost-" + id_, spec, deadline.left()),
                             Deadline::uncancellable()));
    await_pod(*cluster_, id_, "", deadline);
    Relayed relayed = attach(spec, keeper_deadline, deadline);
    relay_ = std::move(relayed.relay);
    return std::move(relayed.stream);
  }

  // The guest counts the kills that it survives.
  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override {
    if (!relay_->is_open())
      state.out_of_memory_kills = ran_out_of_memory(cluster_->api, pod_.name, Deadline(call));
  }

  // Once the guest has exited, so has the keeper, and with it everything else in the container.
  void destroy(const sandhost_call& call) override {
    may_exist_ = false;
    const bool has_ended = relay_->await_exit(kExitTimeout);
    relay_.reset();
    try {
      remove_pod(cluster_->api, pod_, has_ended, Deadline(call).at_most(30s));
    } catch (const Error&) {
      cluster_->note_leftover(id_);
      throw;
    }
  }

 private:
  // The pod's keeper waits until `keeper_deadline` at least.
  Relayed attach(const sandhost_sandbox_spec& spec, Clock::time_point keeper_deadline,
                 const Deadline& deadline) {
    Strings command = cluster_->manifests.guest_command(spec);
    command.emplace_back("--kept");
    Relayed relayed;
    try {
      relayed = cluster_->api.exec(pod_.name, command, deadline);
    } catch (const Refusal& refusal) {
      if (Clock::now() < keeper_deadline || (refusal.status != 400 && refusal.status != 500)) throw;
      throw attached_too_late(refusal.what());
    }
    if (Clock::now() < keeper_deadline) return relayed;
    // A newer API server accepts the stream first, and then sends its refusal on it as a Status.
    std::array<char, 4096> start{};
    deadline.poll(relayed.stream.get(), POLLIN);
    const ssize_t count = ::recv(relayed.stream.get(), start.data(), start.size(), MSG_PEEK);
    const Json status =
        parse_json({start.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))});
    if (status.is_object()) throw attached_too_late(text_at(status, "message"));
    return relayed;
  }

  ClusterPtr cluster_;
  std::string id_;
  Identity pod_;
  bool may_exist_ = false;
  std::unique_ptr<Relay> relay_;
};

}  // namespace

plugin::Started start_pod(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const Deadline& deadline) {
  ensure_guest(*cluster, deadline);
  cluster->remove_leftovers();
  auto sandbox = std::make_unique<PodSandbox>(cluster, plugin::view(spec.id));
  Fd stream = sandbox->start(spec, deadline);
  return {std::move(sandbox), std::move(stream)};
}

}  // namespace sandhost::bundled::gke
