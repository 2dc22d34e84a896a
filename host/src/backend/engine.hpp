// One backend's plugin, behind calls that block and throw. Thread-safe; keep it off the loop.
#pragma once

#include <atomic>
#include <mutex>

#include "backend/enforcement.hpp"
#include "backend/registry.hpp"
#include "config/limits.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"
#include "runtime/pollable_flag.hpp"

namespace sandhost::detail {

// The names of the Errors that say why a sandbox could not start. Only the first is retried.
inline constexpr const char* kUnavailable = "Unavailable";
inline constexpr const char* kMisconfigured = "Misconfigured";
inline constexpr const char* kRefused = "Refused";
inline constexpr const char* kSandboxLost = "SandboxLost";

// A whole request, for SANDHOST_EXTENSION_REPLAY.
struct Script {
  std::string content;
  Duration timeout;
};

// What the host must know of a backend before it asks for a sandbox.
struct Traits {
  // Zero unless it takes only whole requests.
  uint64_t max_script_bytes = 0;
  // Zero for none.
  uint64_t memory_budget = 0;
  uint64_t memory_overhead = 0;
  bool templates_persist = false;
  Enforcement enforcement;
};

struct Patience {
  Clock::time_point deadline;
  int cancel_fd;
};

// When an interpreter was started, by the calendar and by SANDHOST_EXTENSION_CHANGES.
struct Vintage {
  // Zero if the plugin does not notice changes.
  uint64_t revision = 0;
  std::chrono::system_clock::time_point time;
};

// Both throw a config error. The first returns the options as JSON.
std::string check_options(const BackendConfig& backend, const Plugin& plugin);
Plugin load_plugin_of(const BackendConfig& backend, const Config& config);

class Engine {
 public:
  // A sandbox, as the plugin knows it.
  class Handle {
   public:
    Handle(Engine& engine, sandhost_sandbox* sandbox) : engine_(engine), sandbox_(sandbox) {}
    uint32_t out_of_memory_kills();
    // Only the first call does anything.
    void destroy() noexcept;

   private:
    Engine& engine_;
    std::mutex mutex_;
    sandhost_sandbox* sandbox_;
    bool destroyed_ = false;
  };
  struct Started {
    std::shared_ptr<Handle> handle;
    Fd stream;
    std::string isolation;
    bool can_inspect = false;
    bool is_forked = false;
    bool is_replay = false;
    // For a fork, its template's.
    Vintage vintage;
  };

  Engine(const BackendConfig& backend, const Config& config, const Log& log);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Asks the plugin afresh.
  BackendReport probe(Patience patience);
  // With `prefer_fork`, forks it from a template if the plugin can.
  Started start(const ResolvedLimits& budget, bool prefer_fork, const std::optional<Script>& script,
                Patience patience);
  Traits traits(Patience patience);
  // Those that the plugin has and this host knows. Ask after a probe.
  Strings extensions() const;
  void collect_garbage(bool dry_run, Strings& removed, Patience patience);

  // SANDHOST_EXTENSION_CHANGES. The first never blocks, and so may be called on the loop.
  uint64_t quick_revision() const;
  uint64_t revision() const;
  void watch(const Strings& loaded_files, const Vintage& vintage) const;

 private:
  struct Services : sandhost_services {
    Engine* engine;
  };
  struct Template {
    std::shared_ptr<sandhost_template> handle;
    Vintage vintage;
  };

  // These two need `mutex_`.
  void open(Patience patience);
  const BackendReport& ensure_probed(Patience patience);
  Template current_template(const Template& failed, uint64_t revision, Patience patience);
  Started create(const sandhost_sandbox_spec& spec, sandhost_template* source, Patience patience);
  Started replay(const sandhost_sandbox_spec& spec, const Script& script, Patience patience);
  Started adopt(const sandhost_started& out);
  template <class Table>
  const Table* extension(std::string_view name) const;
  sandhost_backend* instance() const { return instance_.value_or(nullptr); }
  Patience fresh_patience() const { return {Clock::now() + backend_.start_timeout, never_.fd()}; }

  const BackendConfig& backend_;
  const Config& config_;
  const Log& log_;
  Services services_;
  PollableFlag never_;

  std::mutex mutex_;
  sandhost_plugin plugin_{};
  std::optional<sandhost_backend*> instance_;
  std::optional<BackendReport> report_;
  Traits traits_;
  std::atomic<const sandhost_changes_extension*> changes_ = nullptr;

  // Its own lock, so that cold starts do not wait while a template loads its modules.
  std::mutex template_mutex_;
  const sandhost_fork_extension* forks_ = nullptr;
  Template template_;
  Clock::time_point no_template_until_;
};

}  // namespace sandhost::detail
