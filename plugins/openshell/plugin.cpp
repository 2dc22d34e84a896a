// The openshell backend, which has an OpenShell gateway create each sandbox.
#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/container.hpp"
#include "common/json.hpp"
#include "openshell/guest_stream.hpp"
#include "openshell/policy_message.hpp"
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
      if (state->phase == SandboxState::Phase::ended)
        throw Error(SANDHOST_MISCONFIGURED, "the sandbox did not start: " + conditions);
      deadline.sleep(pause);
    }
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED || conditions.empty()) throw;
    throw Error(error.code(), error.what() + (" while the sandbox was not ready: " + conditions));
  }
}

class OpenShellSandbox : public plugin::Sandbox {
 public:
  OpenShellSandbox(GatewayConfig config, std::string protocol, std::string name)
      : config_(std::move(config)), protocol_(std::move(protocol)), name_(std::move(name)) {}
  OpenShellSandbox(const OpenShellSandbox&) = delete;
  OpenShellSandbox& operator=(const OpenShellSandbox&) = delete;
  ~OpenShellSandbox() override {
    try {
      remove(Deadline::uncancellable());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The sandbox is left for `sandhost gc`.
    }
  }

  Fd start(const Json& spec, const Strings& command, const GuestBinary& guest,
           const Deadline& deadline) {
    const GatewayClient gateway(config_, protocol_, deadline);
    labels_ = sandbox_labels(name_, deadline.left());
    gateway.create(name_, spec, labels_, may_exist_, deadline);
    const SandboxState ready = await_ready(gateway, name_, deadline);
    return stream_.emplace(gateway, gateway.exec(ready, command, deadline), guest.content, deadline)
        .start();
  }

  void destroy(const sandhost_call& call) override { remove(Deadline(call)); }

 private:
  void remove(const Deadline& deadline) {
    stream_.reset();
    if (std::exchange(may_exist_, false))
      GatewayClient(config_, protocol_, deadline).remove(name_, labels_, deadline);
  }

  const GatewayConfig config_;
  const std::string protocol_;
  const std::string name_;
  Labels labels_;
  bool may_exist_ = false;
  std::optional<GuestStream> stream_;
};

class OpenShellBackend : public plugin::Backend {
 public:
  OpenShellBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : options_(parse_json(plugin::view(config.options_json))),
        protocol_(text_at(options_, "protocol")),
        policy_(parse_json(plugin::view(config.policy_json))),
        guest_(config.guest_path.data) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    const GatewayConfig config = find_gateway(options_);
    const GatewayClient gateway(config, protocol_, Deadline(call));
    // The health check needs no credentials, so this call is what tests them.
    gateway.find("sandhost-probe", Deadline(call));
    report.isolation("openshell");
    for (const char* ability :
         {SANDHOST_ABILITY_NATIVE_POLICY, SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_OWN_ROOT})
      report.ability(ability);
    if (!policy_.contains("filesystem_policy")) report.ability(SANDHOST_ABILITY_TERMINAL);
    report.enforces("memory", "measured many times a second, under a limit asked of the gateway");
    report.enforces("cpus", "asked of the gateway");
    report.enforces("gpus", "asked of the gateway");
    report.enforces("processes", "RLIMIT_NPROC, if the limit is set");
    report.enforces("disk", "measured");
    report.note("the gateway is at " + config.route.address.url + ", and is version " +
                gateway.version());
    report.note("the workspace is " + config.workspace);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    const Deadline deadline(call);
    auto sandbox =
        std::make_unique<OpenShellSandbox>(find_gateway(options_), protocol_, spec.id.data);
    Fd stream =
        sandbox->start(sandbox_spec(options_, policy_message(policy_), spec, deadline.left()),
                       guest_command(guest_.content.size(), policy_, spec), guest_, deadline);
    return {std::move(sandbox), std::move(stream)};
  }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    const Deadline deadline(call);
    const GatewayClient gateway(find_gateway(options_), protocol_, deadline);
    for (const SandboxState& each : gateway.list(std::string(kKindLabel) + "=sandbox", deadline)) {
      if (!is_abandoned(each.labels, each.phase == SandboxState::Phase::ready, each.age)) continue;
      if (!sweep.dry_run()) gateway.remove(each.name, each.labels, deadline);
      sweep.removed("sandbox " + each.name);
    }
  }

 private:
  const Json options_;
  const std::string protocol_;
  const Json policy_;
  const GuestBinary guest_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<OpenShellBackend>("openshell", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::openshell

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::openshell::kPlugin;
}
