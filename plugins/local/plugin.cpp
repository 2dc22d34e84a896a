// The local backend: sandboxes made from this machine's kernel and programs.
#include <mutex>

#include "client/site.hpp"
#include "options_schema.hpp"

namespace sandhost::local {
namespace {

constexpr std::string_view kCure =
    "To allow them: on Ubuntu, give sandhost-local-helper an AppArmor profile with `userns,`; in a "
    "container, relax its seccomp profile and /proc masks; elsewhere see the sysctl "
    "user.max_user_namespaces";

class LocalBackend : public plugin::Backend {
 public:
  LocalBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : settings_(config) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    site(call)->describe(report);
    const std::scoped_lock lock(mutex_);
    if (!denial_.empty()) {
      report.note(denial_ + ", so this is the weaker fallback. " + std::string(kCure));
    }
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return site(call)->make_sandbox(spec, call);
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
  std::shared_ptr<Site> site(const sandhost_call& call) {
    const std::scoped_lock lock(mutex_);
    if (site_ && !site_->is_gone()) return site_;
    try {
      site_ = std::make_shared<Site>(settings_, use_namespaces_, call);
    } catch (const NoNamespaces& why) {
      const std::string denial = std::string("user namespaces are denied (") + why.what() + ")";
      if (site_ || settings_.isolation != "auto") {
        throw plugin::Error(SANDHOST_MISCONFIGURED, denial + ". " + std::string(kCure));
      }
      try {
        site_ = std::make_shared<Site>(settings_, false, call);
      } catch (const plugin::Error& error) {
        throw plugin::Error(error.code(), denial + ", and " + error.what());
      }
      use_namespaces_ = false;
      denial_ = denial;
    }
    return site_;
  }

  const Settings settings_;
  std::mutex mutex_;
  bool use_namespaces_ = settings_.isolation != "landlock";
  std::string denial_;
  std::shared_ptr<Site> site_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<LocalBackend>("local", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::local

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::local::kPlugin;
}
