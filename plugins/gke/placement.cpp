#include "gke/placement.hpp"

#include <string>

#include "gke/pods.hpp"

namespace sandhost::bundled::gke {
namespace {

// A compute class may have nodes of both architectures, and give a pod either.
constexpr int kMaxWrongNodes = 4;

std::string other_architecture(const std::string& architecture) {
  return architecture == "amd64" ? "arm64" : "amd64";
}

class Placement {
 public:
  Placement(Cluster& cluster, std::string_view id, const Deadline& deadline)
      : cluster_(cluster),
        id_(id),
        deadline_(deadline),
        architecture_(cluster.manifests.selected_architecture()),
        may_change_(architecture_.empty()) {
    if (may_change_) architecture_ = cluster.likely_architecture();
  }

  plugin::Started run(const std::function<plugin::Started(const PodPlan&)>& start) {
    for (;;) {
      try {
        plugin::Started started = start(next_plan());
        cluster_.expect_architecture(architecture_);
        return started;
      } catch (const PodStoppedWaiting& error) {
        last_fault_ = error.what();
      } catch (const WrongArchitecture& error) {
        if (++wrong_nodes_ > kMaxWrongNodes) throw;
        architecture_ = error.of_node;
        may_change_ = false;
      } catch (const NoSuitableNode& error) {
        change_architecture(error);
      } catch (const Error& error) {
        throw with_history(error);
      }
    }
  }

 private:
  PodPlan next_plan() {
    deadline_.check();
    // Each pod has its own id, so that it is not mistaken for one that is still being removed.
    PodPlan plan{.id = ++pods_ == 1 ? id_ : id_ + "-" + std::to_string(pods_),
                 .architecture = architecture_,
                 .guest = guest(),
                 .canaries = cluster_.canaries.addresses(deadline_)};
    ensure_guest(cluster_, plan.guest, deadline_);
    return plan;
  }

  const GuestBinary& guest() const {
    try {
      return cluster_.manifests.guests().for_architecture(architecture_,
                                                          "a node that might take the pod");
    } catch (const Error& error) {
      throw NoSuitableNode(error.code(), error.what());
    }
  }

  // Adds what became of this sandbox's earlier pods to the error of its last one.
  Error with_history(const Error& error) {
    // The image, or the cluster's rules, may allow only the usual architecture. In a compute class
    // any failure may come from a wrong guest, because the host may be unable to read the node.
    if (error.code() == SANDHOST_MISCONFIGURED || cluster_.manifests.has_compute_class())
      cluster_.expect_architecture("");
    const std::string& earlier = last_fault_.empty() ? first_refusal_ : last_fault_;
    return {error.code(), error.what() + (earlier.empty() ? "" : "; before that, " + earlier)};
  }

  // Throws if there is no other architecture to try now.
  void change_architecture(const NoSuitableNode& error) {
    const std::string why = "for " + architecture_ + ", " + error.what();
    if (!may_change_) {
      cluster_.expect_architecture("");
      const bool is_new = !first_refusal_.empty() && !first_refusal_.ends_with(error.what());
      throw Error(error.code(), is_new ? first_refusal_ + "; and " + why : error.what());
    }
    may_change_ = false;
    first_refusal_ = why;
    architecture_ = other_architecture(architecture_);
    if (error.code() != SANDHOST_INTERRUPTED) return;
    // The time was spent on waiting for an autoscaler, so the change is left to the next attempt.
    cluster_.expect_architecture(architecture_);
    throw Error(error.code(), why);
  }

  Cluster& cluster_;
  const std::string id_;
  const Deadline& deadline_;
  std::string architecture_;
  bool may_change_;
  int pods_ = 0;
  int wrong_nodes_ = 0;
  std::string first_refusal_;
  std::string last_fault_;
};

}  // namespace

plugin::Started place_sandbox(Cluster& cluster, std::string_view id, const Deadline& deadline,
                              const std::function<plugin::Started(const PodPlan&)>& start) {
  return Placement(cluster, id, deadline).run(start);
}

}  // namespace sandhost::bundled::gke
