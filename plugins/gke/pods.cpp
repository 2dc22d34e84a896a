#include "gke/pods.hpp"

#include "text/percent.hpp"

namespace sandhost::bundled::gke {
namespace {

// Most pods start before their events are first looked at.
constexpr auto kEventInterval = 1500ms;
// The kubelet looks at its containers once a second.
constexpr auto kStatusTimeout = 4s;
constexpr auto kPollInterval = 100ms;

const Json& state_of(const Json& pod) {
  return at(pod, "status/containerStatuses/0/state");
}

void check_waiting(const Json& waiting, const Json& pod) {
  const std::string reason = text_at(waiting, "reason");
  const std::string why = reason + ": " + text_at(waiting, "message");
  if (contains(reason, "Image")) {
    const bool may_pass = contains(why, "QPS exceeded") || contains(why, "toomanyrequests");
    throw Stuck(may_pass ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
                "cannot pull the image " + text_at(pod, "spec/containers/0/image") + ": " + why +
                    "; check the options `image`, `pull` and `pull_secrets`");
  }
  if (contains(reason, "Error"))
    throw Stuck(SANDHOST_UNAVAILABLE, "the container cannot start: " + why);
}

// The autoscaler has a kind of node that may do, but cannot add one now.
bool may_scale_later(const std::string& why) {
  return contains(why, " reached") || contains(why, "in backoff") ||
         contains(why, "not ready for scale-up");
}

class PodWatch {
 public:
  PodWatch(Cluster& cluster, std::string_view id, std::string job, const Deadline& deadline)
      : cluster_(cluster), label_(id_label(id)), job_(std::move(job)), deadline_(deadline) {}

  Json await() {
    try {
      while (!list_and_watch()) deadline_.sleep(kPollInterval);
    } catch (const Error& error) {
      if (error.code() != SANDHOST_INTERRUPTED) throw;
      const std::string why = "the pod had not started when " +
                              (error.what() + (last_word_.empty() ? "" : ": " + last_word_));
      if (text_at(pod_, "spec/nodeName").empty()) throw Stuck(error.code(), why);
      throw Error(error.code(), why);
    }
    return pod_;
  }

 private:
  // Returns false if the watch ends or expires first.
  bool list_and_watch() {
    const Listing pods = cluster_.api.list_labelled("pods", label_, deadline_);
    if (pods.items.empty() && !pod_.is_null()) was_deleted();
    if (!pods.items.empty() && take(pods.items[0])) return true;
    std::optional<HttpResponse> changes;
    try {
      changes = cluster_.api.open(
          label_.select("pods") + "&watch=1&resourceVersion=" + text::percent_encode(pods.version),
          deadline_);
    } catch (const Refusal& refusal) {
      if (refusal.status != 410) throw;
    }
    for (;;) {
      if (Clock::now() >= events_due_) look_for_trouble();
      Json change;
      try {
        if (changes && !changes->await_line(events_due_ - Clock::now(), deadline_)) continue;
        if (changes) change = parse_json(changes->read_line(deadline_).value_or(""));
      } catch (const Error& error) {
        if (error.code() != SANDHOST_UNAVAILABLE) throw;
      }
      const std::string type = text_at(change, "type");
      if (type != "ADDED" && type != "MODIFIED" && type != "DELETED") return false;
      if (!label_.is_on(at(change, "object"))) continue;
      if (type == "DELETED") was_deleted();
      if (take(change["object"])) return true;
    }
  }

  [[noreturn]] static void was_deleted() {
    throw Error(SANDHOST_UNAVAILABLE, "the pod was deleted as it started");
  }

  bool take(const Json& pod) {
    pod_ = pod;
    if (has_started(pod)) return true;
    if (!at(pod, "metadata/deletionTimestamp").is_null()) was_deleted();
    if (const Json& ended = at(state_of(pod), "terminated");
        !ended.is_null() || text_at(pod, "status/phase") == "Failed") {
      const Json& status = ended.is_null() ? at(pod, "status") : ended;
      throw Stuck(SANDHOST_UNAVAILABLE, "the pod failed: " + text_at(status, "reason") + ": " +
                                            text_at(status, "message"));
    }
    check_waiting(at(state_of(pod), "waiting"), pod);
    for (const Json& condition : at(pod, "status/conditions")) {
      if (text_at(condition, "reason") == "Unschedulable")
        note_unschedulable(text_at(condition, "message"));
    }
    return false;
  }

  void note_unschedulable(const std::string& why) {
    last_word_ = "no node can take the pod: " + why;
    if (cluster_.manifests.options().value("autoscaling", false)) return;
    const bool may_pass = contains(why, "Too many pods") || contains(why, "Insufficient cpu") ||
                          contains(why, "Insufficient memory");
    throw Stuck(may_pass ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
                last_word_ +
                    " Check the options `node_selector`, `tolerations` and `requests`, and "
                    "`limits.gpus`; or set `autoscaling: true` to wait for a new node");
  }

  void look_for_trouble() {
    const std::string name = pod_.is_null() ? job_ : text_at(pod_, "metadata/name");
    for (const Json& event :
         cluster_.api
             .list("events?fieldSelector=" + text::percent_encode("involvedObject.name=" + name),
                   deadline_)
             .items) {
      const std::string subject = text_at(event, "involvedObject/name");
      if (!subject.empty() && subject != name) continue;
      const std::string reason = text_at(event, "reason");
      const std::string message = text_at(event, "message");
      // The Job's controller was refused what the host would have been. If it only lost a race for
      // a quota, it tries again.
      if (reason == "FailedCreate" && !contains(message, "fulfilled on resourcequotas")) {
        const Refusal refusal(403, message);
        throw Stuck(refusal.code(), refusal.what());
      }
      // The event stays after a node has been found.
      if (reason == "NotTriggerScaleUp" && text_at(pod_, "spec/nodeName").empty() &&
          !may_scale_later(message))
        throw Stuck(SANDHOST_MISCONFIGURED, last_word_ + " " + message);
      if (reason == "FailedCreatePodSandBox") {
        throw Stuck(
            contains(message, "no runtime for") ? SANDHOST_MISCONFIGURED : SANDHOST_UNAVAILABLE,
            "the node cannot make the pod: " + message);
      }
      // `sandhost gc` may have taken it just as this pod was made.
      if (reason == "FailedMount") ensure_guest(cluster_, deadline_);
      if (reason != "FailedScheduling") last_word_ = message;
    }
    events_due_ = Clock::now() + kEventInterval;
  }

  Cluster& cluster_;
  Label label_;
  std::string job_;
  const Deadline& deadline_;
  Json pod_;
  std::string last_word_;
  Clock::time_point events_due_ = Clock::now() + kEventInterval;
};

}  // namespace

void ensure_guest(Cluster& cluster, const Deadline& deadline) {
  if (cluster.api.exists("configmaps/" + cluster.manifests.guest_name(), deadline)) return;
  try {
    cluster.api.create("configmaps", cluster.manifests.guest_config_map(), deadline);
  } catch (const Refusal& refusal) {
    if (refusal.status != 409) throw;
  }
}

Label id_label(std::string_view id) {
  return {kIdLabel, std::string(id)};
}

void remove_all_of(Api& api, const std::string& resource, std::string_view id,
                   const Deadline& deadline) {
  for (const Json& object : api.list_labelled(resource, id_label(id), deadline).items)
    api.remove(resource, Identity::of(object), 0, deadline);
}

Json await_pod(Cluster& cluster, std::string_view id, const std::string& job,
               const Deadline& deadline) {
  return PodWatch(cluster, id, job, deadline).await();
}

bool has_started(const Json& pod) {
  const Json& state = state_of(pod);
  return state.contains("running") ||
         (state.contains("terminated") && text_at(state, "terminated/reason") != "StartError");
}

bool ran_out_of_memory(Api& api, const std::string& pod, const Deadline& deadline) {
  for (const auto until = Clock::now() + kStatusTimeout; Clock::now() < until;
       deadline.sleep(kPollInterval)) {
    const Json state = state_of(api.get("pods/" + pod, deadline));
    if (!state.contains("running")) return text_at(state, "terminated/reason") == "OOMKilled";
  }
  return false;
}

void remove_pod(Api& api, const Identity& pod, bool has_ended, const Deadline& deadline) {
  if (!api.remove("pods", pod, has_ended ? 0 : 1, deadline) || has_ended) return;
  for (;; deadline.sleep(kPollInterval)) {
    const Json now = api.get("pods/" + pod.name, deadline);
    if (Identity::of(now).uid != pod.uid) return;
    if (!state_of(now).contains("running")) break;
  }
  api.remove("pods", pod, 0, deadline);
}

}  // namespace sandhost::bundled::gke
