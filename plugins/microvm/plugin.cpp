// The microvm backend, which gives each sandbox a QEMU microVM with a kernel of its own.
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "common/change_watcher.hpp"
#include "common/deadline.hpp"
#include "microvm/hypervisor.hpp"
#include "microvm/options.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::microvm {
namespace {

// A template only remembers its command. Each of its snapshots is for one size of VM, so it is made
// when a sandbox of that size is first needed.
class MicrovmTemplate : public plugin::Template {
 public:
  MicrovmTemplate(std::shared_ptr<Hypervisor> hypervisor, const sandhost_template_spec& spec)
      : hypervisor_(std::move(hypervisor)),
        command_{plugin::strings(spec.arguments, spec.argument_count),
                 plugin::strings(spec.environment, spec.environment_count)} {}

  plugin::Started fork(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor_->start(command_, spec, Deadline(call));
  }

 private:
  const std::shared_ptr<Hypervisor> hypervisor_;
  const TemplateCommand command_;
};

class MicrovmBackend : public plugin::Backend {
 public:
  MicrovmBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : services_(services), options_(MicrovmOptions::parse(config)), changes_({image_link()}) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    hypervisor(call)->describe(report);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return hypervisor(call)->start({}, spec, Deadline(call));
  }

  bool can_fork() noexcept override { return options_.uses_snapshots; }
  bool templates_persist() noexcept override { return true; }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& call) override {
    return std::make_unique<MicrovmTemplate>(hypervisor(call), spec);
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }

 private:
  std::string image_link() const { return options_.cache + "/names/" + options_.image; }

  // Returns the hypervisor, which is replaced first if its image has been built again. An image
  // that was only removed stays in use.
  std::shared_ptr<Hypervisor> hypervisor(const sandhost_call& call) {
    const Deadline deadline(call);
    const auto lock = deadline.lock(mutex_);
    const uint64_t revision = changes_.revision();
    if (!hypervisor_ ||
        (revision != hypervisor_revision_ && ::access(image_link().c_str(), F_OK) == 0)) {
      hypervisor_ = std::make_shared<Hypervisor>(options_, services_, deadline);
      hypervisor_revision_ = revision;
    }
    return hypervisor_;
  }

  const sandhost_services& services_;
  const MicrovmOptions options_;
  ChangeWatcher changes_;
  std::mutex mutex_;
  std::shared_ptr<Hypervisor> hypervisor_;
  uint64_t hypervisor_revision_ = 0;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<MicrovmBackend>("microvm", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::microvm

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::microvm::kPlugin;
}
