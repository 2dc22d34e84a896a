// The gateway's calls, the same for both protocols. Each throws Error.
#pragma once

#include "common/ownership.hpp"
#include "openshell/codec.hpp"
#include "openshell/discovery.hpp"
#include "openshell/grpc.hpp"

namespace sandhost::bundled::openshell {

struct SandboxState {
  enum class Phase : uint8_t { starting, ready, ended };

  std::string id;
  std::string name;
  Labels labels;
  std::chrono::seconds age;
  Phase phase;
  // What the gateway says of it.
  std::string conditions;
};

// Do not keep one: a gateway can be upgraded, and would then misread the old messages in silence.
class Gateway {
 public:
  // Asks which protocol it speaks. `chosen` is the option `protocol`, or empty.
  Gateway(Endpoint endpoint, const std::string& chosen, const Deadline& deadline);

  Protocol protocol() const { return protocol_; }
  const std::string& version() const { return version_; }

  // It sets `may_exist` unless it is certain that nothing of ours was made.
  void create(const std::string& name, const Json& spec, const Labels& labels, bool& may_exist,
              const Deadline& deadline) const;
  std::optional<SandboxState> find(const std::string& name, const Deadline& deadline) const;
  std::vector<SandboxState> list(const std::string& label, const Deadline& deadline) const;
  // Returns once the sandbox is gone. The gateway deletes by name, so this first checks that the
  // name's present holder has these labels, and leaves any other alone.
  void remove(const std::string& name, const Labels& labels, const Deadline& deadline) const;
  // What is sent on it next is the command's input.
  std::unique_ptr<Call> exec(const SandboxState& sandbox, const Strings& command,
                             const Deadline& deadline) const;

  [[noreturn]] void fail_to(const std::string& action, const Status& status) const;

 private:
  struct Answer {
    Status status;
    Json message;
  };
  std::unique_ptr<Call> open(const std::string& method, const Deadline& deadline) const;
  Answer finish(Call& call, const std::string& request, const std::string& type,
                const Deadline& deadline) const;
  // For a call that is safe to repeat.
  Answer ask(const std::string& method, const Json& request, const std::string& type,
             const Deadline& deadline) const;
  Json in_workspace(Json request) const;

  Endpoint endpoint_;
  Protocol protocol_ = Protocol::v0_1;
  std::string version_;
};

}  // namespace sandhost::bundled::openshell
