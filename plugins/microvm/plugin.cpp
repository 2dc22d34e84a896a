// The microvm backend: a QEMU microVM, with a kernel of its own, for each sandbox.
#include "microvm/hypervisor.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::microvm {
namespace {

// Its snapshots are made when they are first needed, since each is for one size of VM.
class PreparedTemplate : public plugin::Template {
 public:
  PreparedTemplate(Hypervisor& hypervisor, const sandhost_template_spec& spec)
      : hypervisor_(hypervisor),
        preparation_{plugin::strings(spec.arguments, spec.argument_count),
                     plugin::strings(spec.environment, spec.environment_count)} {}

  plugin::Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor_.start(preparation_, spec, Patience(call));
  }

 private:
  Hypervisor& hypervisor_;
  const Preparation preparation_;
};

class MicrovmBackend : public plugin::Backend {
 public:
  MicrovmBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : settings_(services, config) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    const Patience patience(call);
    const auto lock = patience.lock(mutex_);
    if (!hypervisor_) hypervisor_.emplace(settings_, patience);
    hypervisor_->describe(report);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor_->start({}, spec, Patience(call));
  }

  bool can_fork() noexcept override { return settings_.uses_snapshots; }
  bool templates_persist() noexcept override { return true; }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& /*call*/) override {
    return std::make_unique<PreparedTemplate>(*hypervisor_, spec);
  }

 private:
  const Settings settings_;
  std::mutex mutex_;
  std::optional<Hypervisor> hypervisor_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<MicrovmBackend>("microvm", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::microvm

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::microvm::kPlugin;
}
