// A client for an OpenShell gateway, which hides the differences between its two protocols.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/json.hpp"
#include "common/ownership.hpp"
#include "openshell/codec.hpp"
#include "openshell/discovery.hpp"
#include "openshell/grpc_call.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::openshell {

// The gateway's description of one sandbox.
struct SandboxState {
  enum class Phase : uint8_t { starting, ready, ended };

  std::string id;
  std::string name;
  std::string image;
  Labels labels;
  std::chrono::seconds age;
  Phase phase;
  // The gateway's explanation of the phase, for messages.
  std::string conditions;
};

// Make a new client for each operation. A gateway can be upgraded at any time, and would then
// silently misread the old protocol's messages. Every method that takes a deadline throws Error.
class GatewayClient {
 public:
  // Asks the gateway for its version, which decides the protocol. `chosen` is the option
  // `protocol`, or empty.
  GatewayClient(GatewayConfig config, const std::string& chosen, const Deadline& deadline);

  GatewayProtocol protocol() const { return protocol_; }
  const std::string& version() const { return version_; }

  // Creates a sandbox, and does not wait for it to be ready. Even when it throws, it leaves
  // `may_exist` true unless it is certain that nothing was created.
  SandboxState create(const std::string& name, const Json& spec, const Labels& labels,
                      bool& may_exist, const Deadline& deadline) const;
  // Returns the sandbox with this name, or nothing if there is none.
  std::optional<SandboxState> find(const std::string& name, const Deadline& deadline) const;
  // Returns the sandboxes that the gateway selects for `label`, which is KEY=VALUE.
  std::vector<SandboxState> list(const std::string& label, const Deadline& deadline) const;
  // Deletes a sandbox, and waits until it is gone. The gateway deletes by name, so this first
  // checks that the sandbox with this name has these labels, and leaves any other alone.
  void remove(const std::string& name, const Labels& labels, const Deadline& deadline) const;
  // Returns whether the gateway's global policy is in force in a sandbox, in place of its own.
  bool has_global_policy(const SandboxState& sandbox, const Deadline& deadline) const;
  // Returns why a sandbox's supervisor rejected its policy, or nothing if it has not.
  std::optional<std::string> policy_rejection(const SandboxState& sandbox,
                                              const Deadline& deadline) const;
  // Starts `command` in a sandbox. Further messages on the returned call are the command's input.
  // A 0.0 gateway runs it in a login shell, whatever `wants_profile` is.
  std::unique_ptr<GrpcCall> exec(const SandboxState& sandbox, const Strings& command,
                                 bool wants_profile, const Deadline& deadline) const;

  // Throws the Error "the gateway at URL did not ACTION", with the reason and any known remedy.
  [[noreturn]] void fail_to(const std::string& action, const GrpcStatus& status) const;

 private:
  struct UnaryReply {
    GrpcStatus status;
    Json message;
  };
  std::unique_ptr<GrpcCall> open(const std::string& method, const Deadline& deadline) const;
  // Sends the only request of `call`, and decodes the reply as a `type`.
  UnaryReply finish(GrpcCall& call, const std::string& request, const std::string& type,
                    const Deadline& deadline) const;
  // Repeats the call after a transient failure, so `method` must be idempotent.
  UnaryReply call_with_retries(const std::string& method, const Json& request,
                               const std::string& type, const Deadline& deadline) const;
  Json in_workspace(Json request) const;

  GatewayConfig config_;
  GatewayProtocol protocol_ = GatewayProtocol::v0_1;
  std::string version_;
};

}  // namespace sandhost::bundled::openshell
