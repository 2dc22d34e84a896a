#pragma once

#include <sandhost/operation.hpp>

#include <functional>

namespace sandhost {

namespace detail {
class HostImpl;
}

SANDHOST_API std::string_view version();

enum class LogLevel : uint8_t { debug, info, warning, error };

struct HostOptions {
  // Empty: $SANDHOST_CONFIG, then sandhost/config.yaml in the XDG config folder, then none.
  std::string config_file{};
  // YAML or JSON whose keys override the file's.
  std::string config{};
  // The backend for every action that names none, whatever the config's routes say.
  std::string backend{};
  // YAML or JSON whose keys override the default backend's options.
  std::string options{};
  // YAML or JSON: for each plugin's name, the options that its backends have unless they set them.
  std::string default_options{};
  // Whether to make sandboxes ahead. Turn it off in a process that will run one request.
  bool warm = true;
  // Called on the host's threads, one call at a time. It must not wait for the host. Messages never
  // hold code, output or environment values.
  std::function<void(LogLevel, std::string_view)> log{};
};

struct BackendReport {
  std::string name{};
  std::string plugin{};
  bool is_default = false;
  bool usable = false;
  // Why it is not, and the cure.
  std::string problem{};
  std::string isolation{};
  std::vector<std::string> abilities{};
  // How each limit is enforced. One that is absent is not.
  Dictionary limits{};
  std::vector<std::string> notes{};
};

// What was collected from one backend.
struct Sweep {
  std::string backend{};
  std::vector<std::string> removed{};
  // Why it could not finish.
  std::string problem{};
};

// Whom an action is for, when one host serves many. Clients cannot see each other's sessions, and
// share the queue fairly.
struct Client {
  std::string name{};
  // Those that it may use. Empty: those that the config mentions.
  std::vector<std::string> backends{};
  // The most runs and commands, and the most sessions, that it may have at once.
  unsigned concurrency = UINT32_MAX;
  unsigned max_sessions = UINT32_MAX;
  // The last eighth of each of the config's totals is kept for clients that hold none of it, so
  // that one client cannot shut the rest out. A host's only client may use that part too.
  bool is_only_client = false;
};

struct PoolLevel {
  std::string backend{};
  size_t ready = 0;
  size_t size = 0;
};

// How busy a host is.
struct Load {
  size_t running = 0;
  size_t queued = 0;
  size_t sessions = 0;
  // Of the backends that have been used.
  std::vector<PoolLevel> pools{};
};

// A sandbox that keeps its variables, files and processes between runs. Thread-safe.
class SANDHOST_API Session {
 public:
  Session(Session&& other) noexcept = default;
  Session& operator=(Session&& other) noexcept;
  // Starts closing it, unless it was detached.
  ~Session();

  const std::string& id() const { return id_; }
  // The working folder, as the code sees it.
  const std::string& workspace() const { return workspace_; }

  // Fills in the action's `session`.
  Operation start(Action action, Streaming streaming = {}) const;
  Result run(Action action) const { return start(std::move(action)).wait(); }
  Result run(std::string code) const { return run(Request{.code = std::move(code)}); }

  // These throw Error.
  std::string read_file(std::string path) const;
  void write_file(std::string path, std::string content) const;
  std::vector<Entry> list_files(std::string path = ".", bool recursive = false) const;

  // Waits until the sandbox is gone.
  void close() const;
  // Leaves it open, for actions that name its id.
  void detach() { owned_ = false; }

 private:
  friend class Host;
  Session(std::shared_ptr<detail::HostImpl> impl, const Result& opened);

  std::shared_ptr<detail::HostImpl> impl_;
  std::shared_ptr<const Client> client_;
  std::string id_;
  std::string opening_;
  std::string workspace_;
  bool owned_ = true;
};

// Routes actions to sandboxes. Thread-safe. A process may have many, but none survives fork().
class SANDHOST_API Host {
 public:
  // Throws Error for a bad config.
  explicit Host(const HostOptions& options = {});
  Host(Host&& other) noexcept = default;
  Host& operator=(Host&& other) noexcept;
  ~Host();

  // Never blocks. Every failure, a bad action's too, comes as the operation's result.
  Operation start(Action action, Streaming streaming = {},
                  std::shared_ptr<const Client> client = nullptr) const;
  Result run(Action action) const { return start(std::move(action)).wait(); }
  Result run(std::string code) const { return run(Request{.code = std::move(code)}); }

  // Throws Error.
  Session open_session(OpenSession options = {}) const;
  // Takes charge of the session that an OpenSession action has opened. The session's calls are made
  // for the client that opened it. Throws Error if the action failed.
  Session adopt_session(const Result& opened) const;

  // All of them, or those that a client may use.
  std::vector<std::string> backends(const Client* client = nullptr) const;
  Load load() const;
  // Asks a backend how it confines code, and tries it. Empty: the default one.
  BackendReport diagnose(const std::string& backend) const;
  // One that the config does not mention is only asked, so that nothing is made in its engine.
  std::vector<BackendReport> diagnose_all() const;
  // Removes what dead hosts have left. Empty: in every backend that the config mentions.
  std::vector<Sweep> collect_garbage(const std::string& backend = {}, bool dry_run = false) const;

  // Reads the config again, for later actions. Open sessions and actions under way keep the one
  // that they began with. Throws Error for a bad one, and then nothing changes.
  void reload() const;
  // Gives this client's rights to the sessions and the actions under way for its name. An action on
  // a backend that the client may no longer use is cancelled.
  void update_client(std::shared_ptr<const Client> client) const;
  // Cancels every action of the client with this name, and starts closing its sessions.
  void remove_client(const std::string& name) const;

  // Cancels everything, and waits until every sandbox is gone. Later actions are rejected.
  void close() const;

 private:
  std::shared_ptr<detail::HostImpl> impl_;
};

// Loads a config and every plugin that it names, and starts nothing. Throws Error. Returns its
// keys as JSON, with absolute paths, durations in milliseconds and sizes in bytes.
SANDHOST_API std::string check_config(const HostOptions& options);

}  // namespace sandhost
