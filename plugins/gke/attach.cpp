#include "gke/attach.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "common/net/errors.hpp"
#include "gke/pods.hpp"

namespace sandhost::bundled::gke {
namespace {

constexpr Clock::duration kFirstExecPause = 100ms;
constexpr Clock::duration kLongestExecPause = 2s;
// A Status may quote the whole command before it gives the cause.
constexpr size_t kMaxStatusBytes = 65536;

// Thrown for a fault that passes by itself.
struct NodeUnreachable : Error {
  explicit NodeUnreachable(const std::string& why) : Error(SANDHOST_UNAVAILABLE, why) {}
};

// On GKE the API server reaches a node through Konnectivity's agents, which come and go with the
// nodes. A kubelet's certificate that is not trusted stays so.
bool names_unreachable_node(const std::string& message) {
  return !contains(message, "x509:") &&
         (contains(message, "No agent available") || contains(message, "error dialing backend") ||
          contains(message, "error sending request"));
}

[[noreturn]] void throw_refusal(sandhost_code code, const std::string& message) {
  if (names_unreachable_node(message)) throw NodeUnreachable(message);
  throw ExecRefused(code, message);
}

RelayedStream exec_once(KubeClient& client, const std::string& pod, const Strings& command,
                        const Deadline& deadline) {
  RelayedStream relayed;
  try {
    relayed = client.exec(pod, command, deadline);
  } catch (const ApiError& error) {
    if (error.status() >= 502 && error.status() <= 504) throw NodeUnreachable(error.what());
    if (error.status() != 400 && error.status() != 500) throw;
    throw_refusal(error.code(), error.what());
  } catch (const ConnectFailed& error) {
    throw NodeUnreachable(error.what());
  }
  // A newer API server accepts the stream before it dials the node, and then sends any failure on
  // the stream, as a Status.
  deadline.poll(relayed.stream.get(), POLLIN);
  std::string start(kMaxStatusBytes, '\0');
  start.resize(
      std::max<ssize_t>(::recv(relayed.stream.get(), start.data(), start.size(), MSG_PEEK), 0));
  const Json status = parse_json(start);
  if (status.is_object()) {
    throw_refusal(SANDHOST_UNAVAILABLE,
                  "cannot start the guest: " + status.value("message", "it ended at once"));
  }
  return relayed;
}

}  // namespace

RelayedStream exec_when_reachable(KubeClient& client, const ObjectRef& pod, const Strings& command,
                                  const Deadline& deadline) {
  std::string fault;
  const auto stopped_waiting = [&] {
    return PodStoppedWaiting(SANDHOST_UNAVAILABLE,
                             "a pod ended while it was unreachable: " + fault);
  };
  try {
    for (auto pause = kFirstExecPause;; pause = std::min(pause * 2, kLongestExecPause)) {
      try {
        return exec_once(client, pod.name, command, deadline);
      } catch (const NodeUnreachable& error) {
        fault = error.what();
      }
      deadline.sleep(pause);
      if (has_stopped(client, pod, deadline)) throw stopped_waiting();
    }
  } catch (const ExecRefused&) {
    // The pod's status lags, so the node may be the first to say that the container has ended.
    if (fault.empty()) throw;
    throw stopped_waiting();
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED || fault.empty()) throw;
    throw Error(error.code(),
                "the pod was still unreachable when " + (error.what() + (": " + fault)));
  }
}

}  // namespace sandhost::bundled::gke
