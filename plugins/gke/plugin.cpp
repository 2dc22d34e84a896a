// The gke backend: a pod for each sandbox, on any Kubernetes.
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "gke/cluster.hpp"
#include "gke/garbage.hpp"
#include "gke/job_mode.hpp"
#include "gke/pool_mode.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::gke {
namespace {

// A script must fit in a ConfigMap.
constexpr uint64_t kMaxScriptBytes = uint64_t{1} << 20;

class GkeBackend : public plugin::Backend {
 public:
  GkeBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : manifests_(parse_json(plugin::view(config.options_json)), config.guest_path.data),
        uses_jobs_(manifests_.options().value("mode", "pool") == "job") {}

  void probe(const sandhost_call& call, plugin::Report report) override {
    const Deadline deadline(call);
    auto found = std::make_shared<Cluster>(manifests_, deadline);
    manifests_.describe(report);
    const KubeContext& context = found->client.context();
    const std::string via = context.proxy ? " through " + context.proxy->address.url : "";
    report.note("Kubernetes " + text_at(found->version, "gitVersion") + " at " +
                context.server.url + via + ", namespace " + context.name_space);
    report.note(found->canaries.describe(deadline));
    const std::scoped_lock lock(mutex_);
    cluster_ = std::move(found);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    return start_pod(cluster(), spec, Deadline(call));
  }

  bool can_resume() noexcept override { return !uses_jobs_; }

  uint64_t max_script_bytes() noexcept override { return uses_jobs_ ? kMaxScriptBytes : 0; }

  plugin::Started replay(const sandhost_sandbox_spec& spec, const sandhost_script& script,
                         const sandhost_call& call) override {
    return start_job(cluster(), spec, script, Deadline(call));
  }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    collect_garbage(cluster()->client, uses_jobs_, sweep, Deadline(call));
  }

 private:
  ClusterPtr cluster() {
    const std::scoped_lock lock(mutex_);
    return cluster_;
  }

  const Manifests manifests_;
  const bool uses_jobs_;
  std::mutex mutex_;
  ClusterPtr cluster_;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<GkeBackend>("gke", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::gke

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::gke::kPlugin;
}
