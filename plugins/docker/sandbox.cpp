#include "docker/sandbox.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "common/container.hpp"
#include "docker/attach.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::docker {
namespace {

// The stream of events never ends, so this is how long to wait for one that has already happened.
constexpr auto kEventTimeout = 200ms;

// Only the engine's text tells a missing GPU apart from other failures to start.
bool blames_gpus(const EngineReply& started) {
  constexpr std::array kPhrases{"could not select device driver", "nvidia-container-cli",
                                "CDI device injection failed", "GPU vendor"};
  const std::string message = started.message();
  return std::ranges::any_of(kPhrases, [&](const char* each) { return contains(message, each); });
}

}  // namespace

DockerSandbox::DockerSandbox(std::shared_ptr<EngineClient> client, ContainerRemover& remover,
                             ContainerRef container)
    : client_(std::move(client)), remover_(remover), container_(std::move(container)) {}

DockerSandbox::~DockerSandbox() {
  try {
    if (may_exist_) remover_.remove(*client_, container_, Deadline::uncancellable());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The remover has kept the container, and tries again later.
  }
}

void DockerSandbox::create(const Json& body) {
  // As another user than the code, the process is out of its reach from the start.
  attacher_user_ = text_at(body, "User").starts_with("65533:") ? "65532:65532" : "65533:65533";
  const EngineReply created = client_->call(
      {"POST", "/containers/create?name=" + name(), body.dump()}, Deadline::uncancellable());
  // A 5xx may come from a proxy, which does not know whether the engine made the container.
  may_exist_ = created.ok() || created.status >= 500;
  container_.id = text_at(created.require("make a container"), "Id");
}

Fd DockerSandbox::start(RelayLoop& loop, const Deadline& deadline) {
  loop_ = &loop;
  // Attaching comes first, so that none of the guest's output is missed.
  RelayedStream relayed = attach(*client_, name(), loop, deadline);
  relay_ = std::move(relayed.relay);
  const EngineReply started =
      client_->call({"POST", "/containers/" + name() + "/start"},
                    Deadline(std::max<Clock::duration>(deadline.left(), 30s)));
  if (blames_gpus(started)) {
    throw Error(SANDHOST_REFUSED,
                "the engine cannot give `limits.gpus`: " + started.message() +
                    "; it needs the GPUs, their driver and the NVIDIA Container Toolkit");
  }
  started.require("start a container");
  started_at_ = started.time;
  return std::move(relayed.stream);
}

// The guest reports the out-of-memory kills that it survives. If it was killed itself, the
// container has been removed automatically, and only the engine's events record the reason.
void DockerSandbox::inspect(const sandhost_call& call, sandhost_sandbox_state& state) {
  if (relay_->is_open()) return;
  const Deadline deadline(call);
  const Json wanted{{"container", {name()}}, {"event", {"oom"}}};
  HttpResponse events = client_->open(
      {"GET", "/events?since=" + std::to_string(started_at_ - 1) + "&" + filters(wanted)},
      deadline);
  if (events.ok() && events.await_line(kEventTimeout, deadline) && events.read_line(deadline))
    state.out_of_memory_kills = 1;
}

Fd DockerSandbox::resume(const sandhost_call& call) {
  const Deadline deadline(call);
  const Json exec{{"Cmd", plugin::GuestCommand(kGuestInContainer).resume().arguments()},
                  {"User", attacher_user_},
                  {"AttachStdin", true},
                  {"AttachStdout", true},
                  {"AttachStderr", true}};
  const EngineReply made =
      client_->call({"POST", "/containers/" + name() + "/exec", exec.dump()}, deadline);
  // A container that is paused gets a 409 too, and may go on.
  if (made.status == 404 || (made.status == 409 && !contains(made.message(), "paused")))
    throw Error(SANDHOST_LOST, "the container has ended");
  RelayedStream relayed = start_exec(
      *client_, text_at(made.require("run a command in a container"), "Id"), *loop_, deadline);
  relay_ = std::move(relayed.relay);
  return std::move(relayed.stream);
}

void DockerSandbox::destroy(const sandhost_call& call) {
  may_exist_ = false;
  remover_.remove(*client_, container_, Deadline(call));
}

}  // namespace sandhost::bundled::docker
