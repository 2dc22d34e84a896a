// The docker backend: a container for each sandbox, on Docker or Podman.
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "common/change_watcher.hpp"
#include "common/guests.hpp"
#include "common/json.hpp"
#include "common/net/relay.hpp"
#include "docker/container_remover.hpp"
#include "docker/container_spec.hpp"
#include "docker/discovery.hpp"
#include "docker/disk_volumes.hpp"
#include "docker/engine_limits.hpp"
#include "docker/garbage.hpp"
#include "docker/guest_volume.hpp"
#include "docker/image_mnt.hpp"
#include "docker/images.hpp"
#include "docker/podman_volume.hpp"
#include "docker/sandbox.hpp"
#include "options_schema.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::docker {
namespace {

// A client for the engine, and the guest and the requests that suit it. Each probe replaces this.
struct ProbedEngine {
  ProbedEngine(const Json& options, const Guests& guests, const Deadline& deadline)
      : client(std::make_shared<EngineClient>(find_engine(options), deadline)),
        info(client->call({"GET", "/info"}, deadline).require("describe itself")),
        architecture(oci_architecture(text_at(info, "Architecture"))),
        guest(guests.for_architecture(architecture, "the engine")),
        spec(options, info, *client, find_limits(*client, info, deadline), guest.name) {}

  const std::shared_ptr<EngineClient> client;
  const Json info;
  const std::string architecture;
  const GuestBinary& guest;
  const ContainerSpec spec;
};

// The sources are paths on the engine's machine, so no change is ever seen for a remote engine.
std::vector<MappedPath> bound_paths(const Json& options) {
  std::vector<MappedPath> paths;
  for (const Json& mount : at(options, "mounts")) {
    const std::string source = text_at(mount, "source");
    if (!source.empty()) paths.push_back({source, mount.value("target", source)});
  }
  return paths;
}

Strings bound_sources(const Json& options) {
  Strings sources;
  for (MappedPath& each : bound_paths(options)) sources.push_back(std::move(each.source));
  return sources;
}

// Whether the image has files of its own in /mnt.
enum class ImageMnt : uint8_t { unknown, unused, used };

class DockerBackend : public plugin::Backend {
 public:
  DockerBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : options_(parse_json(plugin::view(config.options_json))),
        guests_(config.guest_path.data),
        image_(options_,
               [&services](const std::string& line) {
                 services.log(&services, SANDHOST_LOG_INFO, plugin::text(line));
               }),
        changes_(bound_sources(options_)) {}
  DockerBackend(const DockerBackend&) = delete;
  DockerBackend& operator=(const DockerBackend&) = delete;
  ~DockerBackend() override {
    if (engine_) remover_.retry(*engine_->client, Deadline(5s));
  }

  void probe(const sandhost_call& call, plugin::Report report) override {
    auto found = std::make_shared<ProbedEngine>(options_, guests_, Deadline(call));
    found->spec.describe(report);
    if (found->client->is_on_this_machine()) report.ability(SANDHOST_ABILITY_HOST_CPUS);
    report.note("the engine is at " + found->client->describe());
    // Rootless Podman 4 may choose this driver by itself.
    if (text_at(found->info, "Driver") == "vfs") {
      report.note(
          "the engine's storage driver is vfs, which copies the whole image for each sandbox; set "
          "the driver to overlay");
    }
    const std::scoped_lock lock(engine_mutex_);
    engine_ = std::move(found);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    const Deadline deadline(call);
    // Someone may remove the image or the guest's volume at any time, which shows only as a
    // failure. If this attempt takes them for granted and fails, a second attempt checks them.
    const bool was_checked = has_guest_;
    try {
      return make_sandbox(spec, deadline);
    } catch (const Error& error) {
      if (error.code() == SANDHOST_INTERRUPTED || error.code() == SANDHOST_REFUSED) throw;
      image_.invalidate();
      has_guest_ = false;
      if (!was_checked) throw;
    }
    return make_sandbox(spec, deadline);
  }

  bool can_resume() noexcept override { return engine()->spec.is_resumable(); }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    collect_garbage(*engine()->client, sweep, Deadline(call));
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }
  void watch_loaded(const sandhost_loaded_files& loaded) override {
    changes_.add_loaded(loaded, bound_paths(options_));
  }

 private:
  std::shared_ptr<ProbedEngine> engine() {
    const std::scoped_lock lock(engine_mutex_);
    return engine_;
  }

  // Callers do not wait for each other to create their containers, so a slow or failing engine
  // delays each only by its own requests.
  plugin::Started make_sandbox(const sandhost_sandbox_spec& spec, const Deadline& deadline) {
    const std::shared_ptr<ProbedEngine> probed = engine();
    EngineClient& client = *probed->client;
    remover_.retry(client, deadline.at_most(2s));
    const std::string id(plugin::view(spec.id));
    const Labels labels = sandbox_labels(id, deadline.left());
    image_.ensure(client, probed->architecture, deadline);
    // The hold outlives a sandbox that fails, whose container would keep a damaged volume in use.
    PodmanVolume::Hold hold;
    if (client.is_podman()) hold = podman_volume_.prepare(client, probed->guest.name, deadline);
    std::unique_ptr<DockerSandbox> sandbox =
        create_container(*probed, spec, {"sandhost-" + id, labels}, deadline);
    if (!has_guest_) {
      if (!has_guest(client, sandbox->name(), deadline))
        install_guest(*probed, {"sandhost-loader-" + id, labels}, sandbox->name(), deadline);
      has_guest_ = true;
    }
    hold = {};
    if (probed->spec.storage() == Storage::disk)
      prepare_volumes(*probed, {"sandhost-holder-" + id, labels}, sandbox->name(), deadline);
    Fd stream = sandbox->start(*relay_loop_, deadline);
    return {std::move(sandbox), std::move(stream)};
  }

  // Only a container can show what its image has in /mnt, so the first one may be made twice.
  std::unique_ptr<DockerSandbox> create_container(const ProbedEngine& probed,
                                                  const sandhost_sandbox_spec& spec,
                                                  const ContainerRef& ref,
                                                  const Deadline& deadline) {
    const ImageMnt known = image_mnt_;
    const bool links_data = probed.spec.allows_data_link() && known != ImageMnt::used;
    auto sandbox = std::make_unique<DockerSandbox>(probed.client, remover_, ref);
    sandbox->create(probed.spec.sandbox(spec, ref.labels, links_data));
    if (!links_data || known == ImageMnt::unused) return sandbox;
    if (!has_files_in_mnt(*probed.client, sandbox->name(), deadline)) {
      image_mnt_ = ImageMnt::unused;
      return sandbox;
    }
    image_mnt_ = ImageMnt::used;
    sandbox.reset();
    sandbox = std::make_unique<DockerSandbox>(probed.client, remover_, ref);
    sandbox->create(probed.spec.sandbox(spec, ref.labels, false));
    return sandbox;
  }

  void prepare_volumes(const ProbedEngine& probed, const ContainerRef& holder_ref,
                       const std::string& sandbox_name, const Deadline& deadline) {
    EngineClient& client = *probed.client;
    if (client.is_podman())
      return hand_over_volumes(client, sandbox_name, probed.spec.user(), deadline);
    DockerSandbox holder(probed.client, remover_, holder_ref);
    holder.create(probed.spec.volume_holder(holder_ref.labels, sandbox_name));
    hand_over_volumes(client, holder.name(), probed.spec.user(), deadline);
  }

  // One caller copies the guest into its volume. The others wait, and then find it there.
  void install_guest(const ProbedEngine& probed, const ContainerRef& loader_ref,
                     const std::string& sandbox_name, const Deadline& deadline) {
    const auto lock = deadline.lock(install_mutex_);
    if (has_guest(*probed.client, sandbox_name, deadline)) return;
    DockerSandbox loader(probed.client, remover_, loader_ref);
    loader.create(probed.spec.loader(loader_ref.labels));
    try {
      write_guest(*probed.client, loader.name(), probed.guest, deadline);
    } catch (const Error& error) {
      if (error.code() != SANDHOST_INTERRUPTED) podman_volume_.mark_damaged();
      throw;
    }
  }

  const Json options_;
  const Guests guests_;
  SandboxImage image_;
  ChangeWatcher changes_;
  const std::shared_ptr<RelayLoop> relay_loop_ = start_relay_loop();
  ContainerRemover remover_;
  std::mutex engine_mutex_;
  std::shared_ptr<ProbedEngine> engine_;
  std::mutex install_mutex_;
  PodmanVolume podman_volume_;
  // This is true if the guest has been seen in its volume since the last failure.
  std::atomic<bool> has_guest_ = false;
  std::atomic<ImageMnt> image_mnt_ = ImageMnt::unknown;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<DockerBackend>("docker", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::docker

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::docker::kPlugin;
}
