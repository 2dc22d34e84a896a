#include "gke/pods.hpp"

#include <optional>
#include <utility>

#include "common/json.hpp"
#include "posix/strings.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::gke {
namespace {

// Events are listed this often. Most pods start sooner, and so cost no such request.
constexpr auto kEventInterval = 1500ms;
// The kubelet checks its containers once a second, so a pod's status can lag by a few seconds.
constexpr auto kStatusTimeout = 4s;
constexpr auto kPollInterval = 100ms;

const Json& state_of(const Json& pod) {
  return at(pod, "status/containerStatuses/0/state");
}

// The next few functions read the cluster's own messages, where nothing else tells two cases apart.

bool is_pull_throttled(const std::string& message) {
  return contains(message, "QPS exceeded") || contains(message, "toomanyrequests");
}

// Returns whether a node may take the pod once others have ended, or once it is back in service.
bool are_nodes_busy(const std::string& message) {
  return contains(message, "Too many pods") || contains(message, "Insufficient cpu") ||
         contains(message, "Insufficient memory") || contains(message, "were unschedulable");
}

// Returns whether the autoscaler has a suitable kind of node, and only cannot add one yet.
bool may_scale_later(const std::string& message) {
  return contains(message, " reached") || contains(message, "in backoff") ||
         contains(message, "not ready for scale-up");
}

bool lost_race_for_quota(const std::string& message) {
  return contains(message, "fulfilled on resourcequotas");
}

// These are the words of containerd, CRI-O and the kubelet.
bool lacks_runtime(const std::string& message) {
  return contains(message, "no runtime for") ||
         contains(message, "failed to find runtime handler") ||
         (contains(message, "RuntimeHandler") && contains(message, "not supported"));
}

bool has_node(const Json& pod) {
  return !text_at(pod, "spec/nodeName").empty();
}

void check_waiting(const Json& waiting, const Json& pod) {
  const std::string reason = text_at(waiting, "reason");
  const std::string message = text_at(waiting, "message");
  const std::string why = reason + ": " + message;
  if (contains(reason, "Image")) {
    throw PodNotStarted(is_pull_throttled(message) ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
                        "cannot pull the image " + text_at(pod, "spec/containers/0/image") + ": " +
                            why + "; check the options `image`, `pull` and `pull_secrets`");
  }
  if (contains(reason, "Error"))
    throw PodNotStarted(SANDHOST_UNAVAILABLE, "the container cannot start: " + why);
}

// Watches one sandbox's pod and its events until the pod reaches a goal, or is shown not to.
class PodWatch {
 public:
  using Goal = bool (*)(const Json& pod);

  PodWatch(Cluster& cluster, const PodPlan& plan, std::string job, Goal goal,
           const Deadline& deadline)
      : cluster_(cluster),
        guest_(plan.guest),
        selector_(id_label(plan.id)),
        job_(std::move(job)),
        goal_(goal),
        deadline_(deadline) {}

  Json await() {
    try {
      while (!list_and_watch()) deadline_.sleep(kPollInterval);
    } catch (const Error& error) {
      if (error.code() != SANDHOST_INTERRUPTED) throw;
      const std::string why = "the pod had not started when " +
                              (error.what() + (last_message_.empty() ? "" : ": " + last_message_));
      if (has_node(pod_)) throw Error(error.code(), why);
      if (fits_no_node_ && !is_node_coming_ && deadline_.left() <= 0s)
        throw NoSuitableNode(error.code(), why);
      throw PodNotStarted(error.code(), why);
    }
    return pod_;
  }

 private:
  // Returns true once the pod has reached the goal, and false if the watch ends or expires first.
  bool list_and_watch() {
    const ObjectList pods = cluster_.client.list_labelled("pods", selector_, deadline_);
    if (pods.items.empty() && !pod_.is_null()) throw_deleted();
    if (!pods.items.empty() && update(pods.items[0])) return true;
    std::optional<HttpResponse> changes;
    try {
      changes = cluster_.client.open(selector_.query("pods") + "&watch=1&resourceVersion=" +
                                         text::percent_encode(pods.version),
                                     deadline_);
    } catch (const ApiError& error) {
      if (error.status() != 410) throw;
    }
    for (;;) {
      if (Clock::now() >= events_due_) check_events();
      Json change;
      try {
        if (changes && !changes->await_line(events_due_ - Clock::now(), deadline_)) continue;
        if (changes) change = parse_json(changes->read_line(deadline_).value_or(""));
      } catch (const Error& error) {
        if (error.code() != SANDHOST_UNAVAILABLE) throw;
      }
      const std::string type = text_at(change, "type");
      if (type != "ADDED" && type != "MODIFIED" && type != "DELETED") return false;
      if (!selector_.matches(at(change, "object"))) continue;
      if (type == "DELETED") throw_deleted();
      if (update(change["object"])) return true;
    }
  }

  [[noreturn]] static void throw_deleted() {
    throw Error(SANDHOST_UNAVAILABLE, "the pod was deleted as it started");
  }

  // Records the pod's latest state, and returns whether it has reached the goal.
  bool update(const Json& pod) {
    pod_ = pod;
    if (goal_(pod)) return true;
    if (!at(pod, "metadata/deletionTimestamp").is_null()) throw_deleted();
    if (const Json& ended = at(state_of(pod), "terminated");
        !ended.is_null() || text_at(pod, "status/phase") == "Failed") {
      const Json& status = ended.is_null() ? at(pod, "status") : ended;
      throw PodNotStarted(SANDHOST_UNAVAILABLE, "the pod failed: " + text_at(status, "reason") +
                                                    ": " + text_at(status, "message"));
    }
    check_waiting(at(state_of(pod), "waiting"), pod);
    for (const Json& condition : at(pod, "status/conditions")) {
      if (text_at(condition, "reason") == "Unschedulable")
        note_unschedulable(text_at(condition, "message"));
    }
    return false;
  }

  void note_unschedulable(const std::string& why) {
    last_message_ = "no node can take the pod: " + why;
    fits_no_node_ = !are_nodes_busy(why);
    if (cluster_.manifests.options().value("autoscaling", false)) return;
    give_up_on_nodes(SANDHOST_UNAVAILABLE,
                     last_message_ +
                         " Check the options `node_selector`, `tolerations` and `requests`, and "
                         "`limits.gpus`; or set `autoscaling: true` to wait for a new node");
  }

  // `code_if_full` is for nodes that suit the pod, and only have no room for it.
  [[noreturn]] void give_up_on_nodes(sandhost_code code_if_full, const std::string& why) const {
    if (fits_no_node_) throw NoSuitableNode(SANDHOST_MISCONFIGURED, why);
    throw PodNotStarted(code_if_full, why);
  }

  void check_events() {
    const std::string name = pod_.is_null() ? job_ : text_at(pod_, "metadata/name");
    for (const Json& event :
         cluster_.client
             .list("events?fieldSelector=" + text::percent_encode("involvedObject.name=" + name),
                   deadline_)
             .items) {
      const std::string subject = text_at(event, "involvedObject/name");
      if (!subject.empty() && subject != name) continue;
      const std::string reason = text_at(event, "reason");
      const std::string message = text_at(event, "message");
      // The Job's controller could not create the pod, for a reason that a bare pod would get as a
      // 403. The controller tries again by itself if it only lost a race for a quota.
      if (reason == "FailedCreate" && !lost_race_for_quota(message)) {
        const ApiError error(403, message);
        throw PodNotStarted(error.code(), error.what());
      }
      // This event remains after a node has been found, so it counts only while there is none.
      if (reason == "NotTriggerScaleUp" && !has_node(pod_) && !may_scale_later(message))
        give_up_on_nodes(SANDHOST_MISCONFIGURED, last_message_ + " " + message);
      // Nominated is Karpenter's word. Any NotTriggerScaleUp that gets here only means a delay.
      is_node_coming_ |=
          reason == "TriggeredScaleUp" || reason == "Nominated" || reason == "NotTriggerScaleUp";
      // The kubelet tries again by itself, as it must until a new node's network plugin is ready.
      if (reason == "FailedCreatePodSandBox" && lacks_runtime(message))
        throw PodNotStarted(SANDHOST_MISCONFIGURED, "the node cannot make the pod: " + message);
      // `sandhost gc` may have removed the guest's ConfigMap just as this pod was created.
      if (reason == "FailedMount") ensure_guest(cluster_, guest_, deadline_);
      if (reason != "FailedScheduling") last_message_ = message;
    }
    events_due_ = Clock::now() + kEventInterval;
  }

  Cluster& cluster_;
  const GuestBinary& guest_;
  LabelSelector selector_;
  std::string job_;
  Goal goal_;
  const Deadline& deadline_;
  Json pod_;
  std::string last_message_;
  bool fits_no_node_ = false;
  bool is_node_coming_ = false;
  Clock::time_point events_due_ = Clock::now() + kEventInterval;
};

}  // namespace

void ensure_guest(Cluster& cluster, const GuestBinary& guest, const Deadline& deadline) {
  if (cluster.client.exists("configmaps/" + guest.name, deadline)) return;
  try {
    cluster.client.create("configmaps", Manifests::guest_config_map(guest), deadline);
  } catch (const ApiError& error) {
    if (error.status() != 409) throw;
  }
}

LabelSelector id_label(std::string_view id) {
  return {kIdLabel, std::string(id)};
}

void remove_all_of(KubeClient& client, const std::string& resource, std::string_view id,
                   const Deadline& deadline) {
  for (const Json& object : client.list_labelled(resource, id_label(id), deadline).items)
    client.remove(resource, ObjectRef::of(object), 0, deadline);
}

Json await_pod(Cluster& cluster, const PodPlan& plan, const std::string& job,
               const Deadline& deadline) {
  return PodWatch(cluster, plan, job, has_started, deadline).await();
}

void check_node(Cluster& cluster, const PodPlan& plan, const std::string& job,
                const Deadline& deadline) {
  if (!cluster.manifests.has_compute_class() || !cluster.manifests.selected_architecture().empty())
    return;
  const std::string name =
      text_at(PodWatch(cluster, plan, job, has_node, deadline).await(), "spec/nodeName");
  const Json node =
      cluster.client.get_if_allowed("/api/v1/nodes/" + text::percent_encode(name), deadline);
  const std::string architecture = text_at(node, "status/nodeInfo/architecture");
  if (architecture.empty() || architecture == plan.architecture) return;
  throw WrongArchitecture(architecture, "the node " + name + " is for " + architecture +
                                            ", and the pod was for " + plan.architecture +
                                            "; use a compute class that has one CPU architecture");
}

bool is_running(const Json& pod) {
  return state_of(pod).contains("running");
}

bool has_stopped(KubeClient& client, const ObjectRef& pod, const Deadline& deadline) {
  try {
    const Json now = client.get("pods/" + pod.name, deadline);
    return ObjectRef::of(now).uid != pod.uid || !is_running(now);
  } catch (const Error& error) {
    if (error.code() == SANDHOST_INTERRUPTED) throw;
    return false;
  }
}

bool has_started(const Json& pod) {
  const Json& state = state_of(pod);
  return state.contains("running") ||
         (state.contains("terminated") && text_at(state, "terminated/reason") != "StartError");
}

bool ran_out_of_memory(KubeClient& client, const std::string& pod, const Deadline& deadline) {
  for (const auto until = Clock::now() + kStatusTimeout; Clock::now() < until;
       deadline.sleep(kPollInterval)) {
    const Json state = state_of(client.get("pods/" + pod, deadline));
    if (!state.contains("running")) return text_at(state, "terminated/reason") == "OOMKilled";
  }
  return false;
}

void remove_pod(KubeClient& client, const ObjectRef& pod, bool has_ended,
                const Deadline& deadline) {
  if (!client.remove("pods", pod, has_ended ? 0 : 1, deadline) || has_ended) return;
  for (;; deadline.sleep(kPollInterval)) {
    const Json now = client.get("pods/" + pod.name, deadline);
    if (ObjectRef::of(now).uid != pod.uid) return;
    if (!is_running(now)) break;
  }
  client.remove("pods", pod, 0, deadline);
}

}  // namespace sandhost::bundled::gke
