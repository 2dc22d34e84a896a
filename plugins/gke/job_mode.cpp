#include <sys/socket.h>

#include <atomic>
#include <charconv>
#include <thread>

#include "gke/pods.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::gke {
namespace {

// After the code's timeout, for its files to reach the log.
constexpr auto kDeadlineMargin = 1min;
// How long the log may be out of reach, or end early, before the run is given up.
constexpr auto kOutageTimeout = 30s;
constexpr auto kRetryInterval = 200ms;

// Turns a pod's log back into the guest's stream.
class LogReader {
 public:
  LogReader(Api& api, std::string pod, int stream, const Deadline& deadline)
      : api_(api), pod_(std::move(pod)), stream_(stream), deadline_(deadline) {}

  // Returns whether it came to the guest's last line.
  bool follow() {
    for (auto give_up = Clock::now() + kOutageTimeout; Clock::now() < give_up;
         deadline_.sleep(kRetryInterval)) {
      try {
        // Asked first, so that a log which then gives nothing new is known to have no more.
        const Json pod = api_.get("pods/" + pod_, deadline_);
        if (pod.is_null()) return false;
        HttpResponse log = api_.open("pods/" + pod_ + "/log?container=sandbox&follow=1", deadline_);
        give_up = Clock::time_point::max();
        const uint64_t before = next_;
        while (const auto line = log.read_line(deadline_)) {
          if (!take(*line)) return is_whole_;
        }
        const bool has_ended = at(pod, "status/containerStatuses/0/state/running").is_null();
        if (has_ended && next_ == before) return false;
      } catch (const Error& error) {
        // An API server that has just restarted denies everything for a moment.
        if (error.code() == SANDHOST_INTERRUPTED ||
            (error.code() != SANDHOST_UNAVAILABLE && next_ == 0))
          throw;
      }
      give_up = std::min(give_up, Clock::now() + kOutageTimeout);
    }
    return false;
  }

  // Only before the guest's greeting, when the host shows it as the reason for a failure.
  void mention(const std::string& text) {
    if (next_ == 0) pass_on(text + "\n");
  }

 private:
  // Returns false at the end, or at a gap. A log that is opened again begins again.
  bool take(const std::string& line) {
    const Strings words = split(line, ' ');
    uint64_t number = 0;
    if (words.size() != 3 || words[0] != "sandhost" ||
        std::from_chars(words[1].data(), words[1].data() + words[1].size(), number).ec !=
            std::errc()) {
      mention(line);
      return true;
    }
    if (number < next_) return true;
    if (number > next_) {
      mention("the start of its log is missing");
      return false;
    }
    is_whole_ = words[2] == "end";
    const auto bytes = is_whole_ ? std::nullopt : text::decode_base64(words[2]);
    ++next_;
    if (bytes) pass_on(*bytes);
    return bytes.has_value();
  }

  void pass_on(std::string_view bytes) const {
    while (!bytes.empty() && deadline_.poll(stream_, POLLOUT)) {
      const ssize_t count =
          ::send(stream_, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count < 0 && errno != EAGAIN) return;
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }

  Api& api_;
  std::string pod_;
  int stream_;
  const Deadline& deadline_;
  uint64_t next_ = 0;
  bool is_whole_ = false;
};

class JobSandbox : public plugin::Sandbox {
 public:
  JobSandbox(ClusterPtr cluster, std::string_view id)
      : cluster_(std::move(cluster)), id_(id), name_("sandhost-" + id_) {}
  JobSandbox(const JobSandbox&) = delete;
  JobSandbox& operator=(const JobSandbox&) = delete;
  ~JobSandbox() override { stop_reading(); }

  Fd start(const sandhost_sandbox_spec& spec, const sandhost_script& script,
           const Deadline& deadline) {
    Api& api = cluster_->api;
    const auto lifetime =
        deadline.left() + std::chrono::milliseconds(script.timeout_ms) + kDeadlineMargin;
    // Its pod waits for the ConfigMap, so no code can start until that is made.
    const Json job = api.create("jobs", cluster_->manifests.job(name_, spec, lifetime),
                                Deadline::uncancellable());
    job_ = Identity::of(job);
    has_script_ = may_start_ = true;
    try {
      script_ = Identity::of(
          api.create("configmaps", Manifests::script_config_map(job, plugin::view(script.content)),
                     Deadline::uncancellable()));
    } catch (const Refusal& refusal) {
      has_script_ = may_start_ = refusal.status >= 500;
      throw;
    }
    try {
      pod_ = text_at(await_pod(*cluster_, id_, name_, deadline), "metadata/name");
    } catch (const Stuck&) {
      may_start_ = false;
      throw;
    }

    FdPair stream = make_sockets(SOCK_STREAM);
    stop_ = make_sockets(SOCK_STREAM);
    reader_ = std::thread([this, lifetime, far = std::move(stream.far)] {
      const Deadline until_stopped(lifetime, stop_.far.get());
      read_log(far.get(), until_stopped);
      is_reading_ = false;
      ::shutdown(far.get(), SHUT_RDWR);
    });
    return std::move(stream.near);
  }

  // After `start` has failed. Returns whether it is certain that no code has started, or will.
  bool abandon() noexcept {
    try {
      remove(Deadline::uncancellable());
      return !may_start_;
    } catch (const std::exception&) {
      return !has_script_;
    }
  }

  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override {
    if (!is_reading_ && !has_ended_)
      state.out_of_memory_kills = ran_out_of_memory(cluster_->api, pod_, Deadline(call));
  }

  void destroy(const sandhost_call& call) override {
    // The guest's last line is just behind the result.
    for (const auto until = Clock::now() + 200ms; is_reading_ && Clock::now() < until;)
      Deadline(call).sleep(2ms);
    stop_reading();
    remove(Deadline(call).at_most(30s));
  }

 private:
  void read_log(int stream, const Deadline& deadline) noexcept {
    LogReader reader(cluster_->api, pod_, stream, deadline);
    try {
      try {
        has_ended_ = reader.follow();
      } catch (const Error& error) {
        reader.mention(error.what());
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the stream's end says enough
    }
  }

  void stop_reading() {
    if (!reader_.joinable()) return;
    ::shutdown(stop_.near.get(), SHUT_RDWR);
    reader_.join();
  }

  void remove(const Deadline& deadline) {
    Api& api = cluster_->api;
    const auto remove_own = [&](const std::string& resource, const Identity& object) {
      // A request that got no answer may have made its object all the same.
      if (object.uid.empty()) {
        remove_all_of(api, resource, id_, deadline);
      } else {
        api.remove(resource, object, 0, deadline);
      }
    };
    remove_own("jobs", job_);
    remove_own("configmaps", script_);
    for (const Json& pod : api.list_labelled("pods", id_label(id_), deadline).items) {
      may_start_ |= has_started(pod);
      remove_pod(api, Identity::of(pod), has_ended_, deadline);
    }
  }

  ClusterPtr cluster_;
  std::string id_;
  std::string name_;
  Identity job_;
  Identity script_;
  std::string pod_;
  bool has_script_ = false;
  bool may_start_ = false;
  std::atomic<bool> is_reading_ = true;
  std::atomic<bool> has_ended_ = false;
  FdPair stop_;
  std::thread reader_;
};

}  // namespace

plugin::Started start_job(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const sandhost_script& script, const Deadline& deadline) {
  ensure_guest(*cluster, deadline);
  auto sandbox = std::make_unique<JobSandbox>(cluster, plugin::view(spec.id));
  try {
    Fd stream = sandbox->start(spec, script, deadline);
    return {std::move(sandbox), std::move(stream)};
  } catch (const std::exception& error) {
    if (sandbox->abandon()) throw;
    throw Error(SANDHOST_LOST, error.what());
  }
}

}  // namespace sandhost::bundled::gke
