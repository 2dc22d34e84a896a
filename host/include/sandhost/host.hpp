// Host and Session, the entry points of the C++ API. docs/embedding.md introduces them.
#pragma once

#include <sandhost/export.h>
#include <sandhost/fields.hpp>
#include <sandhost/operation.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost {

class Delegate;

namespace detail {
class HostImpl;
}

// Returns the version of the library, such as "0.1.0". The text is static.
SANDHOST_API std::string_view version();

// How serious a log message is.
enum class LogLevel : uint8_t { debug, info, warning, error };

// Says where a Host finds its config, and what to override in it.
struct HostOptions {
  // The path of the config. If it is empty, the host tries $SANDHOST_CONFIG and then
  // sandhost/config.yaml in the XDG config folder. With neither, it uses the defaults.
  std::string config_file{};
  // YAML or JSON text whose keys override the file's.
  std::string config{};
  // The backend for every action that names none, whatever the config's routes say.
  std::string backend{};
  // YAML or JSON text whose keys override the default backend's options.
  std::string options{};
  // YAML or JSON text that maps a plugin's name to default options for that plugin's backends.
  std::string default_options{};
  // Whether to make sandboxes ahead of need. Turn this off in a process that runs one request.
  bool warm = true;
  // Receives the host's log messages, which never hold code, output or environment values. The
  // function is called on the host's threads, one call at a time. It must not block, because the
  // host's other work waits for it. The message is valid only during the call.
  std::function<void(LogLevel, std::string_view)> log{};
  // The path of a policy that replaces the config's, and every backend's own.
  std::string policy{};
  // If this is set, the host loads no config and hands each action to the delegate, as
  // <sandhost/delegate.hpp> explains. The other options are then not used.
  std::shared_ptr<Delegate> delegate{};
};

// What Host::diagnose found out about one backend.
struct BackendReport {
  std::string name{};
  // The name of the plugin that implements the backend.
  std::string plugin{};
  bool is_default = false;
  bool usable = false;
  // If the backend is not usable, this says why and what to do about it.
  std::string problem{};
  // How the backend isolates code, such as "namespaces".
  std::string isolation{};
  std::vector<std::string> abilities{};
  // Maps each limit to how it is enforced. A limit that is absent is not enforced.
  Dictionary limits{};
  std::vector<std::string> notes{};

  static constexpr std::string_view kName = "backend_report";
  static void fields(auto& self, auto&& visit) {
    visit({"name"}, self.name);
    visit({"plugin"}, self.plugin);
    visit({"is_default"}, self.is_default);
    visit({"usable"}, self.usable);
    visit({"problem", Field::nullable}, self.problem);
    visit({"isolation", Field::nullable}, self.isolation);
    visit({"abilities"}, self.abilities);
    visit({"limits"}, self.limits);
    visit({"notes"}, self.notes);
  }
};

// What Host::collect_garbage did in one backend.
struct Sweep {
  std::string backend{};
  // The things that were removed, or that a dry run would remove.
  std::vector<std::string> removed{};
  // If the collection could not finish, this says why.
  std::string problem{};

  static constexpr std::string_view kName = "sweep";
  static void fields(auto& self, auto&& visit) {
    visit({"backend"}, self.backend);
    visit({"removed"}, self.removed);
    visit({"problem", Field::nullable}, self.problem);
  }
};

// The party that an action is for, when one host serves many. Clients cannot see each other's
// sessions, and they share the queue fairly.
struct Client {
  // The name identifies the client, and must not be empty.
  std::string name{};
  // The backends that the client may use. An empty list allows all that the config mentions.
  std::vector<std::string> backends{};
  // The most runs and commands, and the most sessions, that the client may have at once.
  unsigned concurrency = UINT32_MAX;
  unsigned max_sessions = UINT32_MAX;
  // The last eighth of each of the config's totals is kept for clients that hold none of it, so
  // that one client cannot shut the rest out. A host's only client may use that part too.
  bool is_only_client = false;
  // An admin may list and delete every client's sessions and snapshots, but not use them.
  bool admin = false;

  static constexpr std::string_view kName = "client";
  static void fields(auto& self, auto&& visit) {
    visit({"name", Field::required}, self.name);
    visit({"backends"}, self.backends);
    visit({"concurrency"}, self.concurrency);
    visit({"max_sessions"}, self.max_sessions);
    visit({"is_only_client"}, self.is_only_client);
    visit({"admin"}, self.admin);
  }
};

// How full one backend's pool of ready sandboxes is.
struct PoolLevel {
  std::string backend{};
  // The number of sandboxes that are ready, and the number that the pool aims to keep.
  size_t ready = 0;
  size_t size = 0;

  static constexpr std::string_view kName = "pool_level";
  static void fields(auto& self, auto&& visit) {
    visit({"backend"}, self.backend);
    visit({"ready"}, self.ready);
    visit({"size"}, self.size);
  }
};

// How busy a host is.
struct Load {
  // The numbers of actions that are running and waiting, and of sessions that are awake.
  size_t running = 0;
  size_t queued = 0;
  size_t sessions = 0;
  // Only the backends that have been used are listed.
  std::vector<PoolLevel> pools{};
  // How many of the sessions that are awake are durable.
  size_t durable_sessions = 0;
  // The number of sessions that are asleep and not durable, which end with this host.
  size_t sleeping_sessions = 0;

  static constexpr std::string_view kName = "load";
  static void fields(auto& self, auto&& visit) {
    visit({"running"}, self.running);
    visit({"queued"}, self.queued);
    visit({"sessions"}, self.sessions);
    visit({"pools"}, self.pools);
    visit({"durable_sessions"}, self.durable_sessions);
    visit({"sleeping_sessions"}, self.sleeping_sessions);
  }
};

// A sandbox that keeps its variables, files and processes between runs. Host::open_session makes
// one.
//
// A Session owns its sandbox, and closes it when destroyed. Any number of threads may call the
// const methods at once. A Session may outlive its Host, and its actions are then rejected.
class SANDHOST_API Session {
 public:
  // Makes an empty Session, whose actions are rejected.
  Session() = default;
  Session(Session&& other) noexcept = default;
  // Starts closing the session that this object held, as the destructor does.
  Session& operator=(Session&& other) noexcept;
  // Starts closing the session, unless it was detached. The destructor does not wait.
  ~Session();

  // Returns the session's name, which an action's `session` field takes.
  const std::string& id() const { return id_; }
  // Returns the path of the working folder, as the code sees it.
  const std::string& workspace() const { return workspace_; }

  // Gives these tools to every later cell, beside its own, and to the cells of later forks. They
  // belong to this object, and are not saved with the session.
  void set_tools(std::vector<Tool> tools) { tools_ = std::move(tools); }

  // Sets the action's `session` to this session, and then does as Host::start does.
  Operation start(Action action, Streaming streaming = {}) const;
  // Starts an action, or the next cell of code, and blocks until it has ended.
  Result run(Action action) const { return start(std::move(action)).wait(); }
  Result run(std::string code) const { return run(Request{.code = std::move(code)}); }

  // Each of these runs the action of the same name and blocks until it has ended. If the action
  // fails, they throw Error.
  std::string read_file(std::string path) const;
  void write_file(std::string path, std::string content) const;
  std::vector<Entry> list_files(std::string path = ".", bool recursive = false) const;

  // These do the same for SleepSession, TakeSnapshot, Rollback, ForkSession and DeleteSession.
  // snapshot() returns the id that rollback() and OpenSession take.
  void sleep() const;
  std::string snapshot(TakeSnapshot options = {}) const;
  void rollback(std::string snapshot) const;
  std::vector<Session> fork(uint32_t count) const;
  void destroy() const;

  // Closes the session, and blocks until its sandbox is gone. Throws Error if the session is
  // durable and could not be saved.
  void close() const;
  // Gives up ownership, so that the session stays open for actions that name its id.
  void detach() { owned_ = false; }

  // These are the same calls for Boost.Asio. Include <sandhost/asio.hpp> to use them. Cancelling a
  // call cancels its action. async_run then gives a Result that says so, and the others an Error.
  template <class Token>
  auto async_run(Action action, Token&& token) const;
  template <class Token>
  auto async_run(std::string code, Token&& token) const;
  template <class Token>
  auto async_read_file(std::string path, Token&& token) const;
  template <class Token>
  auto async_write_file(std::string path, std::string content, Token&& token) const;
  template <class Token>
  auto async_list_files(std::string path, bool recursive, Token&& token) const;
  template <class Token>
  auto async_sleep(Token&& token) const;
  template <class Token>
  auto async_snapshot(TakeSnapshot options, Token&& token) const;
  template <class Token>
  auto async_rollback(std::string snapshot, Token&& token) const;
  template <class Token>
  auto async_fork(uint32_t count, Token&& token) const;
  template <class Token>
  auto async_destroy(Token&& token) const;
  template <class Token>
  auto async_close(Token&& token) const;

 private:
  friend class Host;
  Session(std::shared_ptr<detail::HostImpl> impl, const Result& opened);
  // These take the results of ForkSession and CloseSession, and throw as fork() and close() do.
  std::vector<Session> adopt_children(Result result) const;
  static void check_closed(Result closed);

  std::shared_ptr<detail::HostImpl> impl_;
  std::shared_ptr<const Client> client_;
  std::string id_;
  std::string opening_;
  std::string workspace_;
  std::vector<Tool> tools_;
  bool owned_ = true;
  bool opens_on_demand_ = false;
};

// Routes actions to sandboxes, and owns the threads, plugins and sandboxes that this takes.
//
// Any number of threads may call a Host at once, and a process may have many hosts. A host does not
// survive fork(): the child must make its own.
class SANDHOST_API Host {
 public:
  // Loads the config and starts the host's threads. Throws Error if the config is not valid.
  explicit Host(const HostOptions& options = {});
  Host(Host&& other) noexcept = default;
  // Assignment and destruction close the host that this object held, and block as close() does.
  Host& operator=(Host&& other) noexcept;
  ~Host();

  // Starts an action, for `client` if one is given, and returns without blocking. Every failure,
  // even a bad action's, is reported in the operation's result.
  Operation start(Action action, Streaming streaming = {},
                  std::shared_ptr<const Client> client = nullptr) const;
  // Starts an action, or code in a fresh sandbox, and blocks until it has ended.
  Result run(Action action) const { return start(std::move(action)).wait(); }
  Result run(std::string code) const { return run(Request{.code = std::move(code)}); }

  // Opens a session, for `client` if one is given, and blocks until it is ready. Throws Error if it
  // could not be opened.
  Session open_session(OpenSession options = {},
                       std::shared_ptr<const Client> client = nullptr) const;
  // Returns a handle on whichever session has this name, without blocking. A cell opens the session
  // if there is none, or if it has ended, and cells that come at once get the same one. The handle
  // does not own the session, and has no workspace(). Throws Error if the name is empty.
  Session named_session(std::string name, std::shared_ptr<const Client> client = nullptr) const;
  // Takes ownership of the session that an OpenSession action has opened. The session's calls are
  // made for the client that opened it. Throws Error if the action failed.
  Session adopt_session(const Result& opened) const;

  // Runs ListSessions for the host's owner, and blocks until it has ended. Throws Error.
  std::vector<SessionInfo> sessions() const;

  // Returns the names of all backends or, given a client, of those that it may use.
  std::vector<std::string> backends(const Client* client = nullptr) const;
  // Returns how busy the host is at this moment.
  Load load() const;
  // Asks a backend how it confines code, and blocks while it tries a sandbox there. An empty name
  // means the default backend.
  BackendReport diagnose(const std::string& backend) const;
  // Diagnoses every backend. A backend that the config does not mention is asked but not tried, so
  // that nothing is made in its engine.
  std::vector<BackendReport> diagnose_all() const;
  // Removes what dead hosts have left in a backend, and blocks until that is done. An empty name
  // means every backend that the config mentions, and the session store. A dry run only lists what
  // it would remove.
  std::vector<Sweep> collect_garbage(const std::string& backend = {}, bool dry_run = false) const;

  // Reads the config again, for later actions. Open sessions and actions under way keep the
  // config that they began with. If the new config is not valid, this throws Error and nothing
  // changes.
  void reload() const;

  // The next three calls do not block, and take effect before any later action. They throw Error if
  // the host is closed.
  //
  // Gives this client's rights to the sessions and the actions under way for its name. An action on
  // a backend that the client may no longer use is cancelled.
  void update_client(std::shared_ptr<const Client> client) const;
  // Cancels every action of the client with this name, and starts closing its sessions.
  void remove_client(const std::string& name) const;
  // From now on, refuses with ErrorCode::draining each action that would wake a durable session, so
  // that the caller turns to a host that is not about to close.
  void stop_waking() const;

  // Cancels every action, saves the durable sessions, and blocks until every sandbox is gone. Later
  // actions are rejected.
  void close() const;

  // These are the same calls for Boost.Asio. Include <sandhost/asio.hpp> to use them. They can be
  // cancelled as a Session's can.
  template <class Token>
  auto async_run(Action action, Token&& token) const;
  template <class Token>
  auto async_run(Action action, std::shared_ptr<const Client> client, Token&& token) const;
  template <class Token>
  auto async_open_session(OpenSession options, Token&& token) const;
  template <class Token>
  auto async_open_session(OpenSession options, std::shared_ptr<const Client> client,
                          Token&& token) const;
  template <class Token>
  auto async_sessions(Token&& token) const;
  // Each of these takes a thread while it lasts, and cannot be cancelled.
  template <class Token>
  auto async_load(Token&& token) const;
  template <class Token>
  auto async_diagnose(std::string backend, Token&& token) const;
  template <class Token>
  auto async_collect_garbage(std::string backend, bool dry_run, Token&& token) const;
  template <class Token>
  auto async_reload(Token&& token) const;
  template <class Token>
  auto async_close(Token&& token) const;

 private:
  std::shared_ptr<detail::HostImpl> impl_;
};

// Loads a config and every plugin that it names, but starts nothing. Returns the config's keys as
// JSON, with absolute paths, durations in milliseconds and sizes in bytes. Throws Error if the
// config is not valid.
SANDHOST_API std::string check_config(const HostOptions& options);

}  // namespace sandhost
