// The `command` plugin, whose sandboxes are made by a command line from the config.
#include <sandhost/plugin.hpp>

#include <memory>

#include "findings.hpp"
#include "options.hpp"
#include "options_schema.hpp"
#include "sandbox.hpp"

namespace sandhost::bundled::command {
namespace {

class CommandBackend : public plugin::Backend {
 public:
  CommandBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : options_(config) {}

  // Every sandbox's guest must confirm these claims before it is used.
  void probe(const sandhost_call& /*call*/, plugin::Report report) override {
    report.isolation(options_.isolation);
    for (const std::string& ability : options_.abilities) report.ability(ability);
    for (const std::string& limit : options_.enforces)
      report.enforces(limit, limit == "processes" ? "RLIMIT_NPROC" : "measured by the guest");
    if (options_.is_unconfined)
      report.note("`unconfined` is set, so code can do whatever the command's user can");
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    auto sandbox = std::make_unique<CommandSandbox>(options_);
    const Findings findings(sandbox->read_findings(Deadline(call)));
    findings.check(options_);
    Fd stream = sandbox->release_stream(findings.answer(options_, spec));
    return {std::move(sandbox), std::move(stream)};
  }

 private:
  const CommandOptions options_;
};

}  // namespace
}  // namespace sandhost::bundled::command

const sandhost_plugin* sandhost_plugin_entry() {
  static constexpr auto kPlugin =
      sandhost::plugin::describe<sandhost::bundled::command::CommandBackend>(
          "command", SANDHOST_VERSION, kOptionsSchema);
  return &kPlugin;
}
