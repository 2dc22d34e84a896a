#include "gke/job_mode.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "common/json.hpp"
#include "gke/placement.hpp"
#include "gke/pods.hpp"
#include "posix/fd.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::gke {
namespace {

// A Job lives this much longer than the code's timeout, so that the code's files can reach the log.
constexpr auto kDeadlineMargin = 1min;
// The run is given up if its log is unreachable for this long.
constexpr auto kOutageTimeout = 30s;
constexpr auto kRetryInterval = 200ms;

// Turns a pod's log back into the guest's stream.
class LogReader {
 public:
  LogReader(KubeClient& client, std::string pod, int stream, const Deadline& deadline)
      : client_(client), pod_(std::move(pod)), stream_(stream), deadline_(deadline) {}

  // Follows the log, and opens it again if it is cut. Returns whether the guest's last line was
  // read. A node that has not been reached yet is waited for until `start_by`.
  bool follow(Clock::time_point start_by) {
    std::string fault;
    for (auto give_up = start_by; Clock::now() < give_up; deadline_.sleep(kRetryInterval)) {
      try {
        // The pod is read before the log. If the pod had already ended and the log has nothing new,
        // no more will come.
        const Json pod = client_.get("pods/" + pod_, deadline_);
        if (pod.is_null()) return false;
        HttpResponse log =
            client_.open("pods/" + pod_ + "/log?container=sandbox&follow=1", deadline_);
        give_up = Clock::time_point::max();
        const uint64_t before = next_line_;
        while (const auto line = log.read_line(deadline_)) {
          if (!handle_line(*line)) return is_complete_;
        }
        const bool has_ended = at(pod, "status/containerStatuses/0/state/running").is_null();
        if (has_ended && next_line_ == before) return false;
      } catch (const Error& error) {
        // An API server that has just restarted denies everything for a moment.
        if (error.code() == SANDHOST_INTERRUPTED ||
            (error.code() != SANDHOST_UNAVAILABLE && next_line_ == 0))
          throw;
        fault = error.what();
      }
      if (give_up == Clock::time_point::max()) give_up = Clock::now() + kOutageTimeout;
    }
    explain(fault);
    return false;
  }

  // Passes `text` to the host if the guest has not written yet. The host then shows it as the
  // reason why the sandbox failed.
  void explain(const std::string& text) {
    if (next_line_ == 0) send_to_host(text + "\n");
  }

 private:
  // Returns false at the last line or at a gap. A reopened log starts over, so lines that have
  // already been passed on are skipped.
  bool handle_line(const std::string& line) {
    const Strings words = split(line, ' ');
    uint64_t number = 0;
    if (words.size() != 3 || words[0] != "sandhost" ||
        std::from_chars(words[1].data(), words[1].data() + words[1].size(), number).ec !=
            std::errc()) {
      explain(line);
      return true;
    }
    if (number < next_line_) return true;
    if (number > next_line_) {
      explain("the start of its log is missing");
      return false;
    }
    is_complete_ = words[2] == "end";
    const auto bytes = is_complete_ ? std::nullopt : text::decode_base64(words[2]);
    ++next_line_;
    if (bytes) send_to_host(*bytes);
    return bytes.has_value();
  }

  void send_to_host(std::string_view bytes) const {
    while (!bytes.empty() && deadline_.poll(stream_, POLLOUT)) {
      const ssize_t count = send_some(stream_, bytes);
      if (count < 0 && errno != EAGAIN) return;
      bytes.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }

  KubeClient& client_;
  std::string pod_;
  int stream_;
  const Deadline& deadline_;
  uint64_t next_line_ = 0;
  bool is_complete_ = false;
};

class JobSandbox : public plugin::Sandbox {
 public:
  JobSandbox(ClusterPtr cluster, const PodPlan& plan)
      : cluster_(std::move(cluster)), id_(plan.id), name_(plan.name()) {}
  JobSandbox(const JobSandbox&) = delete;
  JobSandbox& operator=(const JobSandbox&) = delete;
  ~JobSandbox() override { stop_reading(); }

  Fd start(const PodPlan& plan, const sandhost_sandbox_spec& spec, const sandhost_script& script,
           const Deadline& deadline) {
    KubeClient& client = cluster_->client;
    const auto lifetime =
        deadline.left() + std::chrono::milliseconds(script.timeout_ms) + kDeadlineMargin;
    // The Job's pod waits for the ConfigMap, so no code can start until that exists.
    const Json job = client.create("jobs", cluster_->manifests.job(plan, spec, lifetime),
                                   Deadline::uncancellable());
    job_ = ObjectRef::of(job);
    check_node(*cluster_, plan, name_, deadline);
    has_script_ = may_start_ = true;
    try {
      script_ = ObjectRef::of(client.create(
          "configmaps", Manifests::script_config_map(job, plugin::view(script.content)),
          Deadline::uncancellable()));
    } catch (const ApiError& error) {
      has_script_ = may_start_ = error.status() >= 500;
      throw;
    }
    try {
      pod_ = text_at(await_pod(*cluster_, plan, name_, deadline), "metadata/name");
    } catch (const PodNotStarted&) {
      may_start_ = false;
      throw;
    }

    SocketPair stream = make_bulk_socket_pair();
    stop_ = make_socket_pair(SOCK_STREAM);
    // The reader gives up just before the host would, so that it can say why.
    const auto start_by = Clock::now() + std::max<Clock::duration>(deadline.left() - 500ms, 500ms);
    reader_ = std::thread([this, lifetime, start_by, far = std::move(stream.far)] {
      const Deadline until_stopped(lifetime, stop_.far.get());
      read_log(far.get(), start_by, until_stopped);
      is_reading_ = false;
      ::shutdown(far.get(), SHUT_RDWR);
    });
    return std::move(stream.near);
  }

  // Cleans up after start() has failed. Returns whether it is certain that no code has started or
  // will start.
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
      state.out_of_memory_kills = ran_out_of_memory(cluster_->client, pod_, Deadline(call));
  }

  void destroy(const sandhost_call& call) override {
    // The guest's last line follows the result closely, and shows that the pod can be removed at
    // once.
    for (const auto until = Clock::now() + 200ms; is_reading_ && Clock::now() < until;)
      Deadline(call).sleep(2ms);
    stop_reading();
    remove(Deadline(call).at_most(30s));
  }

 private:
  void read_log(int stream, Clock::time_point start_by, const Deadline& deadline) noexcept {
    LogReader reader(cluster_->client, pod_, stream, deadline);
    try {
      try {
        has_ended_ = reader.follow(start_by);
      } catch (const Error& error) {
        reader.explain(error.what());
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The host learns of the failure when the stream ends.
    }
  }

  void stop_reading() {
    if (!reader_.joinable()) return;
    ::shutdown(stop_.near.get(), SHUT_RDWR);
    reader_.join();
  }

  void remove(const Deadline& deadline) {
    KubeClient& client = cluster_->client;
    const auto remove_own = [&](const std::string& resource, const ObjectRef& object) {
      // A request that got no response may still have created its object.
      if (object.uid.empty()) {
        remove_all_of(client, resource, id_, deadline);
      } else {
        client.remove(resource, object, 0, deadline);
      }
    };
    remove_own("jobs", job_);
    remove_own("configmaps", script_);
    for (const Json& pod : client.list_labelled("pods", id_label(id_), deadline).items) {
      may_start_ |= has_started(pod);
      remove_pod(client, ObjectRef::of(pod), has_ended_, deadline);
    }
  }

  ClusterPtr cluster_;
  std::string id_;
  std::string name_;
  ObjectRef job_;
  ObjectRef script_;
  std::string pod_;
  bool has_script_ = false;
  bool may_start_ = false;
  std::atomic<bool> is_reading_ = true;
  std::atomic<bool> has_ended_ = false;
  SocketPair stop_;
  std::thread reader_;
};

}  // namespace

plugin::Started start_job(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const sandhost_script& script, const Deadline& deadline) {
  return place_sandbox(*cluster, plugin::view(spec.id), deadline, [&](const PodPlan& plan) {
    auto sandbox = std::make_unique<JobSandbox>(cluster, plan);
    try {
      Fd stream = sandbox->start(plan, spec, script, deadline);
      return plugin::Started{std::move(sandbox), std::move(stream)};
    } catch (const std::exception& error) {
      if (sandbox->abandon()) throw;
      throw Error(SANDHOST_LOST, error.what());
    }
  });
}

}  // namespace sandhost::bundled::gke
