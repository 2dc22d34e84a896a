#include "gke/pods.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr auto kExitPatience = 2s;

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
        remove_all_of(cluster_->api, "pods", id_, Patience::to_finish());
      } else {
        remove_pod(cluster_->api, pod_, true, Patience::to_finish());
      }
    } catch (const std::exception&) {
      cluster_->note_leftover(id_);
    }
  }

  Fd start(const sandhost_sandbox_spec& spec, const Patience& patience) {
    const Manifests& manifests = cluster_->manifests;
    may_exist_ = true;
    pod_ = Identity::of(cluster_->api.create(
        "pods", manifests.pod("sandhost-" + id_, spec, patience.left()), Patience::to_finish()));
    await_pod(*cluster_, id_, "", patience);
    Strings command = manifests.guest_command(spec);
    command.emplace_back("--kept");
    Relayed relayed = cluster_->api.exec(pod_.name, command, patience);
    relay_ = std::move(relayed.relay);
    return std::move(relayed.stream);
  }

  // The guest counts the kills that it survives.
  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override {
    if (!relay_->is_open())
      state.out_of_memory_kills = ran_out_of_memory(cluster_->api, pod_.name, Patience(call));
  }

  // Once the guest has exited, so has the keeper, and with it everything else in the container.
  void destroy(const sandhost_call& call) override {
    may_exist_ = false;
    const bool has_ended = relay_->await_exit(kExitPatience);
    relay_.reset();
    try {
      remove_pod(cluster_->api, pod_, has_ended, Patience(call).at_most(30s));
    } catch (const Error&) {
      cluster_->note_leftover(id_);
      throw;
    }
  }

 private:
  ClusterPtr cluster_;
  std::string id_;
  Identity pod_;
  bool may_exist_ = false;
  std::unique_ptr<Relay> relay_;
};

}  // namespace

plugin::Started start_pod(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const Patience& patience) {
  ensure_guest(*cluster, patience);
  cluster->remove_leftovers();
  auto sandbox = std::make_unique<PodSandbox>(cluster, plugin::view(spec.id));
  Fd stream = sandbox->start(spec, patience);
  return {std::move(sandbox), std::move(stream)};
}

}  // namespace sandhost::bundled::gke
