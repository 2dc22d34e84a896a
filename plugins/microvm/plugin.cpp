// The microvm backend: a QEMU microVM, with a kernel of its own, for each sandbox.
#include "common/change_watcher.hpp"
#include "microvm/hypervisor.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::microvm {
namespace {

// Its snapshots are made when they are first needed, since each is for one size of VM.
class PreparedTemplate : public plugin::Template {
 public:
  PreparedTemplate(std::shared_ptr<Hypervisor> hypervisor, const sandhost_template_spec& spec)
      : hypervisor_(std::move(hypervisor)),
        preparation_{plugin::strings(spec.arguments, spec.argument_count),
                     plugin::strings(spec.environment, spec.environment_count)} {}

  plugin::Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor_->start(preparation_, spec, Deadline(call));
  }

 private:
  const std::shared_ptr<Hypervisor> hypervisor_;
  const Preparation preparation_;
};

class MicrovmBackend : public plugin::Backend {
 public:
  MicrovmBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : settings_(services, config), changes_({image_link()}) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    hypervisor(call)->describe(report);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor(call)->start({}, spec, Deadline(call));
  }

  bool can_fork() noexcept override { return settings_.uses_snapshots; }
  bool templates_persist() noexcept override { return true; }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& call) override {
    return std::make_unique<PreparedTemplate>(hypervisor(call), spec);
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }

 private:
  std::string image_link() const { return settings_.cache + "/names/" + settings_.image; }

  // Replaces one whose image has been built again. An image that was only removed stays in use.
  std::shared_ptr<Hypervisor> hypervisor(const sandhost_call& call) {
    const Deadline deadline(call);
    const auto lock = deadline.lock(mutex_);
    const uint64_t revision = changes_.revision();
    if (!hypervisor_ || (revision != made_in_ && ::access(image_link().c_str(), F_OK) == 0)) {
      hypervisor_ = std::make_shared<Hypervisor>(settings_, deadline);
      made_in_ = revision;
    }
    return hypervisor_;
  }

  const Settings settings_;
  ChangeWatcher changes_;
  std::mutex mutex_;
  std::shared_ptr<Hypervisor> hypervisor_;
  uint64_t made_in_ = 0;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<MicrovmBackend>("microvm", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::microvm

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::microvm::kPlugin;
}
