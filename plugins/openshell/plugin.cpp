// The openshell backend, which has an OpenShell gateway create each sandbox.
#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/guests.hpp"
#include "common/json.hpp"
#include "openshell/guest_stream.hpp"
#include "openshell/image_choice.hpp"
#include "openshell/policy_in_force.hpp"
#include "openshell/policy_message.hpp"
#include "openshell/sandbox_remover.hpp"
#include "openshell/sandbox_spec.hpp"
#include "options_schema.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::openshell {
namespace {

SandboxState await_ready(const GatewayClient& gateway, const std::string& name,
                         const Deadline& deadline) {
  std::string conditions;
  try {
    for (auto pause = 10ms;; pause = std::min(pause * 3 / 2, 500ms)) {
      const std::optional<SandboxState> state = gateway.find(name, deadline);
      if (!state) throw Error(SANDHOST_UNAVAILABLE, "the sandbox was deleted as it started");
      if (state->phase == SandboxState::Phase::ready) return *state;
      conditions = state->conditions;
      if (state->phase == SandboxState::Phase::ended) {
        throw Error(SANDHOST_MISCONFIGURED, "the sandbox did not start: " + conditions +
                                                " (its `image` is " + state->image + ")");
      }
      deadline.sleep(pause);
    }
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED || conditions.empty()) throw;
    throw Error(error.code(), error.what() + (" while the sandbox was not ready: " + conditions));
  }
}

// What a backend's sandboxes share. The backend outlives them.
struct BackendState {
  BackendState(const sandhost_services& given, const sandhost_backend_config& config)
      : services(given),
        options(parse_json(plugin::view(config.options_json))),
        protocol(text_at(options, "protocol")),
        policy(parse_json(plugin::view(config.policy_json))),
        guests(config.guest_path.data),
        images(text_at(options, "image")),
        remover(protocol),
        watcher(protocol, [this](const std::string& message) { warn(message); }) {}

  void warn(const std::string& message) const {
    services.log(&services, SANDHOST_LOG_WARNING, plugin::text(message));
  }

  const sandhost_services& services;
  const Json options;
  const std::string protocol;
  const Json policy;
  const Guests guests;
  ImageChoice images;
  SandboxRemover remover;
  GlobalPolicyWatcher watcher;
  std::atomic<bool> has_warned_of_image = false;
};

class OpenShellSandbox : public plugin::Sandbox {
 public:
  OpenShellSandbox(BackendState& backend, std::string name)
      : backend_(backend), config_(find_gateway(backend.options)), name_(std::move(name)) {}
  OpenShellSandbox(const OpenShellSandbox&) = delete;
  OpenShellSandbox& operator=(const OpenShellSandbox&) = delete;
  ~OpenShellSandbox() override {
    try {
      remove(Deadline::uncancellable());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The remover has kept the sandbox, and tries again later.
    }
  }

  Fd start(const sandhost_sandbox_spec& limits, const Deadline& deadline) {
    const GatewayClient gateway(config_, backend_.protocol, deadline);
    create(gateway, limits, deadline);
    const SandboxState ready = await_ready(gateway, name_, deadline);
    const bool needs_own_policy = !backend_.options.value("accept_gateway_policy", false);
    if (needs_own_policy) refuse_global_policy(gateway, ready, deadline);
    if (!backend_.policy.is_null()) require_loaded_policy(gateway, ready, deadline);

    const Strings command = guest_command(gateway.protocol(), backend_.policy, limits);
    const auto choose = [&](const SandboxPlatform& found) { return guest_for(found, ready.image); };
    GuestStream& first =
        stream_.emplace(gateway.protocol(), gateway.exec(ready, command, true, deadline));
    first.upload(gateway, choose, deadline);
    Fd stream = first.start();
    if (needs_own_policy)
      backend_.watcher.add({config_, ready, [this](const std::string& reason) { end(reason); }});
    return stream;
  }

  Fd resume(const sandhost_call& call) override {
    const Deadline deadline(call);
    lock_unless_ended().unlock();
    const GatewayClient gateway(config_, backend_.protocol, deadline);
    const std::optional<SandboxState> state = gateway.find(name_, deadline);
    if (!state || state->phase == SandboxState::Phase::ended ||
        !is_same_sandbox(state->labels, labels_)) {
      throw Error(SANDHOST_LOST, "the sandbox has ended");
    }
    if (state->phase != SandboxState::Phase::ready)
      throw Error(SANDHOST_UNAVAILABLE, "the sandbox is not ready: " + state->conditions);
    std::unique_ptr<GrpcCall> exec = gateway.exec(*state, resume_command(), false, deadline);
    const auto lock = lock_unless_ended();
    return stream_.emplace(gateway.protocol(), std::move(exec)).start();
  }

  void destroy(const sandhost_call& call) override { remove(Deadline(call)); }

 private:
  // The host then asks for a new stream, is refused, and destroys the sandbox.
  void end(const std::string& reason) {
    backend_.warn("the sandbox " + name_ + " was ended, because " + reason);
    const std::scoped_lock lock(mutex_);
    reason_to_end_ = reason;
    if (stream_) stream_->end();
  }

  // Throws if the watcher has ended the sandbox, which must then get no new stream.
  std::unique_lock<std::mutex> lock_unless_ended() {
    std::unique_lock lock(mutex_);
    if (!reason_to_end_.empty()) throw Error(SANDHOST_LOST, reason_to_end_);
    return lock;
  }

  void create(const GatewayClient& gateway, const sandhost_sandbox_spec& limits,
              const Deadline& deadline) {
    const std::string& url = config_.route.address.url;
    const std::string image = backend_.images.image_for(url);
    Json spec =
        sandbox_spec(backend_.options, policy_message(backend_.policy), limits, deadline.left());
    spec["template"]["image"] = image;
    labels_ = sandbox_labels(name_, deadline.left());
    const SandboxState made = gateway.create(name_, spec, labels_, may_exist_, deadline);
    if (!image.empty() || !backend_.images.replaces_default(url, made.image)) return;
    gateway.remove(name_, labels_, deadline);
    spec["template"]["image"] = kPythonImage;
    gateway.create(name_, spec, labels_, may_exist_, deadline);
  }

  std::string_view guest_for(const SandboxPlatform& platform, const std::string& image) const {
    if (!platform.has_python && !backend_.options.contains("image") &&
        !backend_.has_warned_of_image.exchange(true)) {
      backend_.warn("the gateway's default image, " + image +
                    ", has no python3; to run Python, set the option `image` to one such as " +
                    kPythonImage);
    }
    return backend_.guests.for_architecture(platform.architecture, "the gateway's sandbox").content;
  }

  void remove(const Deadline& deadline) {
    backend_.watcher.remove(name_);
    stream_.reset();
    if (std::exchange(may_exist_, false))
      backend_.remover.remove({config_, name_, labels_}, deadline);
  }

  BackendState& backend_;
  const GatewayConfig config_;
  const std::string name_;
  Labels labels_;
  bool may_exist_ = false;
  // The watcher's thread shares the next two members.
  std::mutex mutex_;
  std::optional<GuestStream> stream_;
  std::string reason_to_end_;
};

class OpenShellBackend : public plugin::Backend {
 public:
  OpenShellBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : state_(services, config) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    const GatewayConfig config = find_gateway(state_.options);
    const GatewayClient gateway(config, state_.protocol, Deadline(call));
    // The health check needs no credentials, so this call is what tests them.
    gateway.find("sandhost-probe", Deadline(call));
    report.isolation("openshell");
    for (const char* ability :
         {SANDHOST_ABILITY_NATIVE_POLICY, SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_OWN_ROOT})
      report.ability(ability);
    if (!state_.policy.contains("filesystem_policy")) report.ability(SANDHOST_ABILITY_TERMINAL);
    report.enforces("memory", "measured many times a second, under a limit asked of the gateway");
    report.enforces("cpus", "asked of the gateway");
    report.enforces("gpus", "asked of the gateway");
    report.enforces("processes", "RLIMIT_NPROC, if the limit is set");
    report.enforces("disk", "measured");
    report.note("the gateway is at " + config.route.address.url + ", and is version " +
                gateway.version());
    report.note("the workspace is " + config.workspace);
    if (state_.options.value("accept_gateway_policy", false))
      report.note("a global policy on the gateway may replace sandhost's");
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    state_.remover.retry(Deadline(call).at_most(2s));
    auto sandbox = std::make_unique<OpenShellSandbox>(state_, spec.id.data);
    Fd stream = sandbox->start(spec, Deadline(call));
    return {std::move(sandbox), std::move(stream)};
  }

  bool can_resume() noexcept override { return true; }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    const Deadline deadline(call);
    const GatewayClient gateway(find_gateway(state_.options), state_.protocol, deadline);
    for (const SandboxState& each : gateway.list(std::string(kKindLabel) + "=sandbox", deadline)) {
      if (!is_abandoned(each.labels, each.phase == SandboxState::Phase::ready, each.age)) continue;
      if (!sweep.dry_run()) gateway.remove(each.name, each.labels, deadline);
      sweep.removed("sandbox " + each.name);
    }
  }

 private:
  BackendState state_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<OpenShellBackend>("openshell", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::openshell

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::openshell::kPlugin;
}
