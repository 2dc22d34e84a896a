// The local backend: sandboxes made from this machine's kernel and programs.
#include <map>
#include <mutex>

#include "client/site.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::local {
namespace {

class LocalBackend : public plugin::Backend {
 public:
  LocalBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : settings_(Settings::of(config)) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    site(call)->describe(report);
    const std::scoped_lock lock(mutex_);
    if (use_namespaces_ && !settings_.gpus.empty()) {
      report.enforces(
          "gpus", std::to_string(settings_.gpus.size()) + " of NVIDIA's, which sandboxes share");
    }
    if (!denial_.empty()) {
      report.note(denial_ + ", so this is the weaker fallback. " + std::string(kNamespacesCure));
    }
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    if (spec.gpus > settings_.gpus.size()) {
      throw plugin::Error(SANDHOST_REFUSED, "it has only " + std::to_string(settings_.gpus.size()) +
                                                " GPU(s); lower `limits.gpus`");
    }
    return site(call, spec.gpus)->make_sandbox(spec, call);
  }

  bool can_fork() noexcept override {
    const std::scoped_lock lock(mutex_);
    return settings_.fork && use_namespaces_;
  }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& call) override {
    return site(call)->make_template(spec, call);
  }

 private:
  // Replaces one whose helper has died, but never with weaker isolation than was reported.
  std::shared_ptr<Site> site(const sandhost_call& call, uint32_t gpus = 0) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Site>& site = sites_[gpus];
    if (site && !site->is_gone()) return site;
    try {
      site = std::make_shared<Site>(settings_, use_namespaces_, gpus, call);
    } catch (const NoNamespaces& why) {
      const std::string denial = std::string("user namespaces are denied (") + why.what() + ")";
      if (sites_[0] || settings_.isolation != "auto") {
        throw plugin::Error(SANDHOST_MISCONFIGURED, denial + ". " + std::string(kNamespacesCure));
      }
      try {
        site = std::make_shared<Site>(settings_, false, 0, call);
      } catch (const plugin::Error& error) {
        throw plugin::Error(error.code(), denial + ", and " + error.what());
      }
      use_namespaces_ = false;
      denial_ = denial;
    }
    return site;
  }

  const Settings settings_;
  std::mutex mutex_;
  bool use_namespaces_ = settings_.isolation != "landlock";
  std::string denial_;
  // By how many GPUs their root shows.
  std::map<uint32_t, std::shared_ptr<Site>> sites_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<LocalBackend>("local", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::local

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::local::kPlugin;
}
