// The docker backend: a container for each sandbox, on Docker or Podman.
#include <atomic>

#include "common/change_watcher.hpp"
#include "common/net/relay.hpp"
#include "docker/container_spec.hpp"
#include "docker/garbage.hpp"
#include "docker/guest_volume.hpp"
#include "docker/images.hpp"
#include "docker/leftovers.hpp"
#include "options_schema.hpp"

namespace sandhost::bundled::docker {
namespace {

// The engine, as `probe` found it.
struct Engine {
  Engine(const Json& options, const GuestBinary& guest, const Deadline& deadline)
      : api(find_engine(options), deadline),
        spec(options, api.call({"GET", "/info"}, deadline).require("describe itself"), api,
             guest.name) {}

  Api api;
  const ContainerSpec spec;
};

class Container : public plugin::Sandbox {
 public:
  Container(std::shared_ptr<Engine> engine, Leftovers& leftovers, OwnContainer own)
      : engine_(std::move(engine)), leftovers_(leftovers), own_(std::move(own)) {}
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;
  ~Container() override {
    try {
      if (exists_) leftovers_.remove(engine_->api, own_, Deadline::uncancellable());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is tried again later
    }
  }

  const std::string& name() const { return own_.name; }

  void create(const Json& body) {
    const Answer made = engine_->api.call(
        {"POST", "/containers/create?name=" + own_.name, body.dump()}, Deadline::uncancellable());
    // A proxy's error does not say whether the engine made the container.
    exists_ = made.ok() || made.status >= 500;
    own_.id = text_at(made.require("make a container"), "Id");
  }

  // Attached first, so that nothing which the guest says is missed.
  Fd start(Relays& relays, const Deadline& deadline) {
    Api& api = engine_->api;
    // Podman looks for its keys to detach even in a stream that is no terminal's.
    HttpResponse attached = api.open(
        {"POST",
         "/containers/" + own_.name + "/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=",
         {},
         {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}}},
        deadline);
    if (attached.status() >= 300) Api::read(attached, deadline).require("attach to a container");
    Relayed relayed = relays.attach(std::move(attached));
    relay_ = std::move(relayed.relay);
    const Answer started = api.call({"POST", "/containers/" + own_.name + "/start"},
                                    Deadline(std::max<Clock::duration>(deadline.left(), 30s)));
    for (const char* sign : {"could not select device driver", "nvidia-container-cli",
                             "CDI device injection failed", "GPU vendor"}) {
      if (!contains(started.message(), sign)) continue;
      throw Error(SANDHOST_REFUSED,
                  "the engine cannot give `limits.gpus`: " + started.message() +
                      "; it needs the GPUs, their driver and the NVIDIA Container Toolkit");
    }
    started.require("start a container");
    started_at_ = started.time;
    return std::move(relayed.stream);
  }

  // The guest counts the kills that it survives. By the time it has not, the container is gone, and
  // only the engine's events remain.
  void inspect(const sandhost_call& call, sandhost_sandbox_state& state) override {
    if (relay_->is_open()) return;
    const Deadline deadline(call);
    const Json wanted{{"container", {own_.name}}, {"event", {"oom"}}};
    HttpResponse events = engine_->api.open(
        {"GET", "/events?since=" + std::to_string(started_at_ - 1) + "&" + filters(wanted)},
        deadline);
    if (events.ok() && events.await_line(kEventTimeout, deadline) && events.read_line(deadline))
      state.out_of_memory_kills = 1;
  }

  void destroy(const sandhost_call& call) override {
    exists_ = false;
    leftovers_.remove(engine_->api, own_, Deadline(call));
  }

 private:
  static constexpr auto kEventTimeout = 200ms;

  std::shared_ptr<Engine> engine_;
  Leftovers& leftovers_;
  OwnContainer own_;
  // Until the engine says that it did not make it.
  bool exists_ = true;
  int64_t started_at_ = 0;
  std::unique_ptr<Relay> relay_;
};

// The sources are paths of the engine's machine. If that is another, they never change here.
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

class DockerBackend : public plugin::Backend {
 public:
  DockerBackend(const sandhost_services& services, const sandhost_backend_config& config)
      : services_(services),
        options_(parse_json(plugin::view(config.options_json))),
        guest_(config.guest_path.data),
        changes_(bound_sources(options_)) {}
  DockerBackend(const DockerBackend&) = delete;
  DockerBackend& operator=(const DockerBackend&) = delete;
  ~DockerBackend() override {
    if (engine_) leftovers_.retry(engine_->api, Deadline(5s));
  }

  void probe(const sandhost_call& call, plugin::Report report) override {
    auto found = std::make_shared<Engine>(options_, guest_, Deadline(call));
    found->spec.describe(report);
    report.note("the engine is at " + found->api.describe());
    const std::scoped_lock lock(engine_mutex_);
    engine_ = std::move(found);
  }

  plugin::Started create(const sandhost_sandbox_spec& spec, const sandhost_call& call) override {
    const Deadline deadline(call);
    // An image or a volume can be removed at any time, which shows only as a failure.
    const bool was_prepared = is_prepared_;
    try {
      return make_sandbox(spec, deadline);
    } catch (const Error& error) {
      if (error.code() == SANDHOST_INTERRUPTED || error.code() == SANDHOST_REFUSED) throw;
      is_prepared_ = false;
      if (!was_prepared) throw;
    }
    return make_sandbox(spec, deadline);
  }

  void collect(const sandhost_call& call, plugin::Sweep sweep) override {
    collect_garbage(engine()->api, sweep, Deadline(call));
  }

  uint64_t revision() override { return changes_.revision(); }
  uint64_t quick_revision() override { return changes_.quick_revision(); }
  void watch_loaded(const sandhost_loaded_files& loaded) override {
    changes_.add_loaded(loaded, bound_paths(options_));
  }

 private:
  std::shared_ptr<Engine> engine() {
    const std::scoped_lock lock(engine_mutex_);
    return engine_;
  }

  plugin::Started make_sandbox(const sandhost_sandbox_spec& spec, const Deadline& deadline) {
    const std::shared_ptr<Engine> held = engine();
    leftovers_.retry(held->api, deadline.at_most(2s));
    const std::string id(plugin::view(spec.id));
    const Labels labels = sandbox_labels(id, deadline.left());
    // One call pulls the image and writes the guest, while the others wait.
    std::unique_lock preparing = deadline.lock(prepare_mutex_);
    if (is_prepared_) preparing.unlock();
    if (preparing) {
      const Say say = [this](const std::string& line) {
        services_.log(&services_, SANDHOST_LOG_INFO, plugin::text(line));
      };
      ensure_image(held->api, options_.value("image", kDefaultImage),
                   options_.value("pull", "missing"), say, deadline);
    }
    // Podman drops the labels of a volume that it makes for a mount, and `gc` needs them.
    if (held->api.is_podman()) make_guest_volume(held->api, guest_, deadline);
    auto container =
        std::make_unique<Container>(held, leftovers_, OwnContainer{"sandhost-" + id, labels});
    container->create(held->spec.sandbox(spec, labels));
    if (preparing) {
      if (!has_guest(held->api, container->name(), deadline)) {
        Container loader(held, leftovers_, {"sandhost-loader-" + id, labels});
        loader.create(held->spec.loader(labels));
        write_guest(held->api, loader.name(), guest_, deadline);
      }
      is_prepared_ = true;
      preparing.unlock();
    }
    Fd stream = container->start(relays_, deadline);
    return {std::move(container), std::move(stream)};
  }

  const sandhost_services& services_;
  const Json options_;
  const GuestBinary guest_;
  ChangeWatcher changes_;
  Relays relays_;
  Leftovers leftovers_;
  std::mutex engine_mutex_;
  std::shared_ptr<Engine> engine_;
  std::mutex prepare_mutex_;
  std::atomic<bool> is_prepared_ = false;
};

constexpr sandhost_plugin kPlugin =
    plugin::describe<DockerBackend>("docker", SANDHOST_VERSION, kOptionsSchema);

}  // namespace
}  // namespace sandhost::bundled::docker

const sandhost_plugin* sandhost_plugin_entry() {
  return &sandhost::bundled::docker::kPlugin;
}
