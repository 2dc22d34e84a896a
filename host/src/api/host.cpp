// Host and Session, which forward to HostImpl.
#include <sandhost/host.hpp>

#include <algorithm>

#include "api/host_impl.hpp"

namespace sandhost {

std::string_view version() {
  return SANDHOST_VERSION;
}

Host::Host(const HostOptions& options) : impl_(detail::HostImpl::make(options)) {}

Host& Host::operator=(Host&& other) noexcept {
  const Host old(std::move(*this));
  impl_ = std::move(other.impl_);
  return *this;
}

Host::~Host() {
  if (impl_) close();
}

Operation Host::start(Action action, Streaming streaming,
                      std::shared_ptr<const Client> client) const {
  return impl_->start(std::move(action), streaming, std::move(client));
}

Session Host::open_session(OpenSession options, std::shared_ptr<const Client> client) const {
  return adopt_session(start(std::move(options), {}, std::move(client)).wait());
}

Session Host::named_session(std::string name, std::shared_ptr<const Client> client) const {
  if (name.empty()) throw Error(ErrorCode::bad_request, "a named session needs a name");
  Session session(impl_, {.session = std::move(name), .client = std::move(client)});
  session.owned_ = false;
  session.opens_on_demand_ = true;
  return session;
}

Session Host::adopt_session(const Result& opened) const {
  return {impl_, require_ok(opened)};
}

std::vector<SessionInfo> Host::sessions() const {
  return require_ok(run(ListSessions{})).sessions;
}

std::vector<std::string> Host::backends(const Client* client) const {
  const auto config = impl_->config();
  std::vector<std::string> names = detail::keys_of(config->backends);
  std::erase_if(names, [&](const std::string& name) { return !config->allows(client, name); });
  return names;
}

Load Host::load() const {
  return impl_->load();
}

void Host::reload() const {
  impl_->reload();
}

void Host::update_client(std::shared_ptr<const Client> client) const {
  impl_->update_client(client);
}

void Host::remove_client(const std::string& name) const {
  impl_->remove_client(name);
}

void Host::stop_waking() const {
  impl_->stop_waking();
}

BackendReport Host::diagnose(const std::string& backend) const {
  return impl_->diagnose(backend, true);
}

std::vector<BackendReport> Host::diagnose_all() const {
  std::vector<BackendReport> reports;
  for (const std::string& name : backends()) {
    reports.push_back(impl_->diagnose(name, impl_->config()->mentions(name)));
  }
  return reports;
}

std::vector<Sweep> Host::collect_garbage(const std::string& backend, bool dry_run) const {
  if (!backend.empty()) return {impl_->collect_garbage(backend, dry_run)};
  std::vector<Sweep> sweeps;
  for (const std::string& name : backends()) {
    if (impl_->config()->mentions(name)) sweeps.push_back(impl_->collect_garbage(name, dry_run));
  }
  Sweep store = impl_->sweep_session_store(dry_run);
  if (!store.removed.empty() || !store.problem.empty()) sweeps.push_back(std::move(store));
  return sweeps;
}

void Host::close() const {
  impl_->close();
}

std::string check_config(const HostOptions& options) {
  return detail::load_checked_config(options).json;
}

Session::Session(std::shared_ptr<detail::HostImpl> impl, const Result& opened)
    : impl_(std::move(impl)),
      client_(opened.client),
      id_(opened.session),
      opening_(opened.opening),
      workspace_(opened.workspace) {}

Session& Session::operator=(Session&& other) noexcept {
  const Session old(std::move(*this));
  impl_ = std::move(other.impl_);
  client_ = std::move(other.client_);
  id_ = std::move(other.id_);
  opening_ = std::move(other.opening_);
  workspace_ = std::move(other.workspace_);
  tools_ = std::move(other.tools_);
  owned_ = other.owned_;
  opens_on_demand_ = other.opens_on_demand_;
  return *this;
}

Session::~Session() {
  try {
    if (impl_ && owned_) start(CloseSession{.opening = opening_}).detach();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A destructor must not throw, and the session will end at its lifetime.
  }
}

Operation Session::start(Action action, Streaming streaming) const {
  if (!impl_) {
    return detail::finished_operation(
        {.status = Status::rejected,
         .error =
             Failure::of(ErrorCode::bad_request, "this Session is empty; get one from a Host")});
  }
  set_session(action, id_);
  if (auto* cell = std::get_if<Request>(&action)) {
    if (opens_on_demand_) cell->opens_session = cell->replaces_ended_session = true;
    for (const Tool& tool : tools_) {
      if (std::ranges::count(cell->tools, tool.name, &Tool::name) == 0) cell->tools.push_back(tool);
    }
  }
  if (auto* sync = std::get_if<SyncFolder>(&action)) sync->opening = opening_;
  return impl_->start(std::move(action), streaming, client_);
}

std::string Session::read_file(std::string path) const {
  return require_ok(run(ReadFile{.path = std::move(path)})).out;
}

void Session::write_file(std::string path, std::string content) const {
  require_ok(run(WriteFile{.path = std::move(path), .content = std::move(content)}));
}

std::vector<Entry> Session::list_files(std::string path, bool recursive) const {
  return require_ok(run(ListFiles{.path = std::move(path), .recursive = recursive})).entries;
}

void Session::sleep() const {
  require_ok(run(SleepSession{}));
}

std::string Session::snapshot(TakeSnapshot options) const {
  return require_ok(run(std::move(options))).snapshot;
}

void Session::rollback(std::string snapshot) const {
  require_ok(run(Rollback{.snapshot = std::move(snapshot)}));
}

std::vector<Session> Session::fork(uint32_t count) const {
  return adopt_children(run(ForkSession{.count = count}));
}

std::vector<Session> Session::adopt_children(Result result) const {
  const Result forked = require_ok(std::move(result));
  std::vector<Session> children;
  children.reserve(forked.sessions.size());
  for (const SessionInfo& child : forked.sessions) {
    children.push_back({impl_,
                        {.session = child.name,
                         .workspace = child.workspace,
                         .opening = child.opening,
                         .client = client_}});
    children.back().set_tools(tools_);
  }
  return children;
}

void Session::destroy() const {
  require_ok(run(DeleteSession{}));
}

void Session::close() const {
  check_closed(run(CloseSession{.opening = opening_}));
}

void Session::check_closed(Result closed) {
  if (closed.error && closed.error->code == ErrorCode::save_failed) require_ok(std::move(closed));
}

}  // namespace sandhost
