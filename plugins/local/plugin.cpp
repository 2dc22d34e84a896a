// The local backend: sandboxes made from this machine's kernel and programs.
#include <future>
#include <map>
#include <mutex>

#include "common/confinement/client/site.hpp"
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
    sweep_once();
    return site(call, spec.gpus)->make_sandbox(spec, call);
  }

  bool can_fork() noexcept override {
    const std::scoped_lock lock(mutex_);
    return settings_.fork && use_namespaces_;
  }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& call) override {
    sweep_once();
    return site(call)->make_template(spec, call);
  }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    for (const std::string& path : remove_abandoned_workspaces(sweep.dry_run()))
      sweep.removed("folder " + path);
    for (const std::string& path : site(call)->remove_abandoned_cgroups(sweep.dry_run()))
      sweep.removed("cgroup " + path);
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }

  void watch_loaded(const sandhost_loaded_files& loaded) override {
    std::unique_lock lock(mutex_);
    const std::vector<MappedPath> mapped = sites_.at(0).site->view().mapped_paths();
    lock.unlock();
    changes_.add_loaded(loaded, mapped);
  }

 private:
  struct SiteOfRevision {
    std::shared_ptr<Site> site;
    uint64_t revision = 0;
  };

  // On a thread of its own, so that the first run does not wait while a large $TMPDIR is listed.
  void sweep_once() {
    std::call_once(has_swept_, [this] {
      sweeping_ = std::async(std::launch::async | std::launch::deferred,
                             [] { remove_abandoned_workspaces(false); });
    });
  }

  // Replaces one whose helper has died or whose files have changed, but never with weaker isolation
  // than was reported. The old one lasts as long as its sandboxes.
  std::shared_ptr<Site> site(const sandhost_call& call, uint32_t gpus = 0) {
    const std::scoped_lock lock(mutex_);
    auto& [site, made_in] = sites_[gpus];
    const uint64_t revision = changes_.revision();
    if (site && made_in == revision && !site->is_gone()) return site;
    const auto watch = [&](const View& view) { changes_.add(revision, view.sources()); };
    try {
      site = std::make_shared<Site>(settings_, use_namespaces_, gpus, call, watch);
    } catch (const NoNamespaces& why) {
      const std::string denial = std::string("user namespaces are denied (") + why.what() + ")";
      if (sites_[0].site || settings_.isolation != "auto") {
        throw plugin::Error(SANDHOST_MISCONFIGURED, denial + ". " + std::string(kNamespacesCure));
      }
      try {
        site = std::make_shared<Site>(settings_, false, 0, call, watch);
      } catch (const plugin::Error& error) {
        throw plugin::Error(error.code(), denial + ", and " + error.what());
      }
      use_namespaces_ = false;
      denial_ = denial;
    }
    made_in = revision;
    return site;
  }

  const Settings settings_;
  std::mutex mutex_;
  bool use_namespaces_ = settings_.isolation != "landlock";
  std::string denial_;
  // By how many GPUs their root shows.
  std::map<uint32_t, SiteOfRevision> sites_;
  ChangeWatcher changes_;
  std::once_flag has_swept_;
  // Its destructor waits for the sweep.
  std::future<void> sweeping_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<LocalBackend>("local", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::local

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::local::kPlugin;
}
