#pragma once

#include "gke/api.hpp"
#include "gke/manifests.hpp"

namespace sandhost::bundled::gke {

// What a backend's sandboxes share. Each keeps it alive.
class Cluster {
 public:
  explicit Cluster(const Manifests& all) : manifests(all), api(find_access(all.options())) {}
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster() { remove_leftovers(); }

  // The id of a sandbox whose pod could not be removed, because the API server was away. A Job has
  // a time to live.
  void note_leftover(std::string id) noexcept;
  void remove_leftovers() noexcept;

  const Manifests& manifests;
  Api api;

 private:
  std::mutex mutex_;
  Strings leftovers_;
};
using ClusterPtr = std::shared_ptr<Cluster>;

// `mode: pool`: a pod, with the guest on an exec stream.
plugin::Started start_pod(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const Deadline& deadline);
// `mode: job`: a Job, with the guest's output in its log.
plugin::Started start_job(const ClusterPtr& cluster, const sandhost_sandbox_spec& spec,
                          const sandhost_script& script, const Deadline& deadline);

void collect_garbage(Api& api, bool with_jobs, plugin::Sweep& sweep, const Deadline& deadline);

}  // namespace sandhost::bundled::gke
