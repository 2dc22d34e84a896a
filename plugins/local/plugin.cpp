// The local backend, which makes sandboxes from this machine's own kernel and programs.
#include <sandhost/plugin.hpp>

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/change_watcher.hpp"
#include "common/confinement/client/disk_folder.hpp"
#include "common/confinement/client/host_environment.hpp"
#include "local/guest_launcher.hpp"
#include "local/options.hpp"
#include "local/visible_files.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::local {
namespace {

class LocalBackend : public plugin::Backend {
 public:
  LocalBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : options_(LocalOptions::parse(config)) {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    get_launcher(call)->describe(report);
    const std::scoped_lock lock(mutex_);
    if (use_namespaces_ && !options_.gpus.empty()) {
      report.enforces("gpus",
                      std::to_string(options_.gpus.size()) + " of NVIDIA's, which sandboxes share");
    }
    if (!denial_.empty()) {
      report.note(denial_ + ", so this is the weaker fallback");
      report.note(confinement::namespaces_advice(options_.plugin_folder));
    }
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    if (spec.gpus > options_.gpus.size()) {
      throw plugin::Error(SANDHOST_REFUSED, "it has only " + std::to_string(options_.gpus.size()) +
                                                " GPU(s); lower `limits.gpus`");
    }
    sweep_once();
    return get_launcher(call, spec.gpus)->make_sandbox(spec, call);
  }

  bool can_fork() noexcept override {
    const std::scoped_lock lock(mutex_);
    return options_.fork && use_namespaces_;
  }

  std::unique_ptr<plugin::Template> create_template(const sandhost_template_spec& spec,
                                                    const sandhost_call& call) override {
    sweep_once();
    return get_launcher(call)->make_template(spec, call);
  }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    for (const std::string& path :
         confinement::remove_abandoned_workspaces(disk_folders(), sweep.dry_run()))
      sweep.removed("folder " + path);
    for (const std::string& path :
         get_launcher(call)->sandbox_launcher().cgroups().remove_abandoned(sweep.dry_run()))
      sweep.removed("cgroup " + path);
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }

  void watch_loaded(const sandhost_loaded_files& loaded) override {
    std::unique_lock lock(mutex_);
    const std::vector<MappedPath> mapped =
        mapped_paths(launchers_.at(0).launcher->sandbox_launcher().mount_plan());
    lock.unlock();
    changes_.add_loaded(loaded, mapped);
  }

 private:
  struct CachedLauncher {
    std::shared_ptr<GuestLauncher> launcher;
    uint64_t revision = 0;
  };

  // Returns the folders besides $TMPDIR in which `storage: disk` may have left files.
  Strings disk_folders() const {
    Strings folders{confinement::kLastingTmp};
    if (!options_.storage_folder.empty()) folders.push_back(options_.storage_folder);
    return folders;
  }

  // The sweep has a thread of its own, so that the first run does not wait while a large $TMPDIR is
  // listed.
  void sweep_once() {
    std::call_once(has_swept_, [this] {
      sweep_ = std::async(std::launch::async | std::launch::deferred,
                          confinement::remove_abandoned_workspaces,
                          options_.is_on_disk ? disk_folders() : Strings(), false);
    });
  }

  // Returns the launcher whose root shows `gpus` GPUs. A launcher is replaced if its helper has
  // died or its files have changed, but never by one with weaker isolation than was reported. The
  // old helper lasts as long as its sandboxes.
  std::shared_ptr<GuestLauncher> get_launcher(const sandhost_call& call, uint32_t gpus = 0) {
    const std::scoped_lock lock(mutex_);
    auto& [launcher, cached_revision] = launchers_[gpus];
    const uint64_t revision = changes_.revision();
    if (launcher && cached_revision == revision && !launcher->sandbox_launcher().is_gone())
      return launcher;
    const auto watch = [&](const std::vector<ChangeWatcher::Subject>& subjects) {
      changes_.add(revision, subjects);
    };
    try {
      auto made = std::make_shared<GuestLauncher>(options_, use_namespaces_, gpus, call, watch);
      if (const auto& first = launchers_[0].launcher)
        made->sandbox_launcher().require_cgroups_of(first->sandbox_launcher());
      launcher = std::move(made);
    } catch (const confinement::NamespacesDenied& why) {
      const std::string denial = std::string("user namespaces are denied (") + why.what() + ")";
      if (launchers_[0].launcher || options_.isolation != "auto") {
        throw plugin::Error(SANDHOST_MISCONFIGURED,
                            denial + ". " + confinement::namespaces_advice(options_.plugin_folder));
      }
      try {
        launcher = std::make_shared<GuestLauncher>(options_, false, 0, call, watch);
      } catch (const plugin::Error& error) {
        throw plugin::Error(error.code(),
                            denial + ", and " + error.what() + ". " +
                                confinement::namespaces_advice(options_.plugin_folder));
      }
      use_namespaces_ = false;
      denial_ = denial;
    }
    cached_revision = revision;
    return launcher;
  }

  const LocalOptions options_;
  std::mutex mutex_;
  bool use_namespaces_ = options_.isolation != "landlock";
  // The reason why the backend fell back from namespaces, or an empty string if it did not.
  std::string denial_;
  // The key is the number of GPUs that the launcher's root shows.
  std::map<uint32_t, CachedLauncher> launchers_;
  ChangeWatcher changes_;
  std::once_flag has_swept_;
  // The future's destructor waits for the sweep.
  std::future<Strings> sweep_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<LocalBackend>("local", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::local

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::local::kPlugin;
}
