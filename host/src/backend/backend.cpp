#include "backend/backend.hpp"

#include <sstream>

namespace sandhost::detail {
namespace {

// Refills and clean-up wait this long, so as not to take a CPU from a short run or its caller.
constexpr auto kChoresAfterLease = 3ms;
constexpr auto kChoresAfterRun = 300us;
// Or longer, up to this, where the wait adds only a tenth to a refill.
constexpr Clock::duration kLongestChoresDelay = 100ms;
constexpr auto kChoresAfterDeath = 100ms;
constexpr auto kDemandMemory = 50ms;
// A pooled guest that takes longer than this to answer is replaced.
constexpr Duration kPingPatience = 5s;
constexpr Duration kVerdictPatience = 1s;
constexpr Duration kReplayVerdictPatience = 10s;

// A replay's code starts with its guest, so no failure to hear from that proves that it did not.
Error did_not_start(bool is_replay, const std::string& why) {
  if (is_replay) return {kSandboxLost, why, Status::lost};
  return {kUnavailable, why, Status::unavailable};
}

// Detaches a callback from a link that outlives it.
class WakeOnChange {
 public:
  WakeOnChange(GuestLink& link, Waker& waker) : link_(link) {
    link.on_change = [&waker] { waker.wake(); };
  }
  WakeOnChange(const WakeOnChange&) = delete;
  WakeOnChange& operator=(const WakeOnChange&) = delete;
  ~WakeOnChange() { link_.on_change = nullptr; }

 private:
  GuestLink& link_;
};

}  // namespace

Backend::Backend(Runtime& runtime, const Config& config, const BackendConfig& own, bool warm)
    : runtime_(runtime),
      config_(config),
      own_(own),
      usual_budget_(ResolvedLimits::resolve(own, {})),
      warm_(warm && own.languages.at("python").driver == protocol::Driver::python),
      engine_(own, config, runtime.log),
      workers_(runtime.loop),
      chores_(runtime.loop, [this] {
        retired_.clear();
        std::erase_if(ready_, [](const Pooled& each) { return !each.sandbox->link().is_open(); });
        if (wants_pool_) fill_pool();
      }) {}

Task<SandboxPtr> Backend::lease(const ResolvedLimits& budget, const Needs& needs,
                                OperationState& progress) {
  if (!traits_) {
    auto probing = begin_making(budget, {}, false);
    probing->only_probes = true;
    co_await make_for(std::move(probing), progress);
  }
  if (const std::string& refusal = traits_->enforcement.refusal; !refusal.empty())
    throw Error(kRefused, refusal);
  Gate::Pass share = co_await take_memory_share(budget, progress);
  SandboxPtr sandbox = co_await supply(budget, needs, progress);
  sandbox->memory_share = std::move(share);
  sandbox->budget = budget;
  co_return std::move(sandbox);
}

// Those in the pool take none: they are idle and small, and would starve a request that they cannot
// serve.
Task<Gate::Pass> Backend::take_memory_share(const ResolvedLimits& budget,
                                            OperationState& progress) {
  const uint64_t total = traits_->memory_budget;
  if (total == 0) co_return Gate::Pass();
  const uint64_t wanted = budget.memory + traits_->memory_overhead;
  if (wanted > total && (own_.memory_budget || (budget.required & SANDHOST_LIMIT_MEMORY))) {
    throw Error(kRefused, fmt::format("one sandbox may take {}, which is more than its whole "
                                      "memory_budget of {}; lower limits.memory, or raise that",
                                      describe_size(wanted), describe_size(total)));
  }
  if (!memory_) {
    memory_ = &runtime_.memory_budgets.try_emplace(own_.name, 0, 0, "the backend's memory_budget")
                   .first->second;
    memory_->resize(total, config_.queue.size);
  }
  co_return co_await memory_->enter(progress, config_.queue.timeout, std::min(wanted, total));
}

Task<SandboxPtr> Backend::supply(const ResolvedLimits& budget, const Needs& needs,
                                 OperationState& progress) {
  if (traits_->max_script_bytes) co_return co_await lease_replay(budget, needs, progress);
  const bool is_usual = warm_ && needs.env.empty() && budget.same_sandbox(usual_budget_);
  if (is_usual) {
    wants_pool_ = true;
    const Clock::duration least = ready_.size() > 1 ? kChoresAfterLease : 0ms;
    do_chores_within(ready_.empty() ? 0ms
                                    : std::clamp(refill_time_ / 10, least, kLongestChoresDelay));
    SandboxPtr pooled = co_await take_from_pool(progress);
    if (pooled) co_return std::move(pooled);
    in_demand_until_ = Clock::now() + kDemandMemory;
  }
  const bool suits_a_template = needs.env.empty() && needs.language == "python" &&
                                own_.languages.at("python").driver == protocol::Driver::python;
  auto making = begin_making(budget, needs.env, is_usual && suits_a_template);
  making->can_be_forked |= suits_a_template && traits_->templates_persist;
  co_return co_await make_for(std::move(making), progress);
}

Task<SandboxPtr> Backend::lease_replay(const ResolvedLimits& budget, const Needs& needs,
                                       OperationState& progress) {
  if (!needs.script) {
    throw Error(kRefused,
                "it takes each request whole, so it has no sessions; use another mode or backend");
  }
  Script script = co_await needs.script(own_, *traits_);
  auto making = begin_making(budget, needs.env, false);
  making->script = std::move(script);
  co_return co_await make_for(std::move(making), progress);
}

Task<SandboxPtr> Backend::make_for(std::shared_ptr<Making> making, OperationState& progress) {
  SandboxPtr sandbox;
  std::exception_ptr failure;
  bool is_over = false;
  making->deliver = [&](SandboxPtr made, const std::exception_ptr& why_not) {
    is_over = true;
    sandbox = std::move(made);
    failure = why_not;
    progress.waker->wake();
  };
  runtime_.spawn(make_and_deliver(making));
  // A plugin that runs out of time can say what it was waiting for, and whether code had started.
  const auto deadline =
      making->deadline + (making->script ? kReplayVerdictPatience : kVerdictPatience);
  while (!is_over && !progress.cancelled() && Clock::now() < deadline) {
    co_await progress.waker->sleep_until(deadline);
  }
  making->deliver = nullptr;
  if (!is_over) making->interrupt();
  progress.check_cancelled();
  if (failure) std::rethrow_exception(failure);
  if (!is_over) throw too_slow(*making);
  co_return std::move(sandbox);
}

// The ping is what lets a sandbox that died in the pool be replaced: after the code is sent, nobody
// can know whether it ran.
Task<SandboxPtr> Backend::take_from_pool(OperationState& progress) {
  while (!ready_.empty()) {
    SandboxPtr sandbox = std::move(ready_.front().sandbox);
    const uint64_t made_in = ready_.front().revision;
    ready_.pop_front();
    sandbox->link().on_change = nullptr;
    const Channel ping(sandbox->link(), *progress.waker, Type::ping, {});
    // The check comes after the ping is sent, so that it takes place while the guest answers.
    if (made_in != 0) co_await learn_revision(progress);
    if (made_in != 0 && made_in < revision_) continue;
    const auto deadline = Clock::now() + std::min(kPingPatience, own_.start_timeout);
    while (!ping.is_over() && Clock::now() < deadline) {
      co_await progress.waker->sleep_until(deadline);
      progress.check_cancelled();
    }
    if (ping.outcome) co_return std::move(sandbox);
    runtime_.log(LogLevel::info, "backend {}: replacing a pooled sandbox that does not answer",
                 own_.name);
  }
  co_return nullptr;
}

Task<> Backend::learn_revision(OperationState& progress) {
  if (const uint64_t revision = engine_.quick_revision()) co_return note_revision(revision);
  auto checking = begin_making(usual_budget_, {}, false);
  checking->only_checks = true;
  co_await make_for(std::move(checking), progress);
}

void Backend::note_revision(uint64_t revision) {
  if (revision <= revision_) return;
  if (std::exchange(revision_, revision) == 0) return;
  runtime_.log(LogLevel::info, "backend {}: its files have changed, so sandboxes are made afresh",
               own_.name);
  std::erase_if(ready_, [&](const Pooled& each) { return each.revision < revision; });
  do_chores_within(0ms);
}

std::shared_ptr<Backend::Making> Backend::begin_making(const ResolvedLimits& budget,
                                                       const Dictionary& env, bool is_warm) {
  auto making = std::make_shared<Making>(runtime_.loop);
  making->budget = budget;
  making->env = env;
  making->is_warm = making->can_be_forked = is_warm;
  making->deadline = Clock::now() + own_.start_timeout;
  return making;
}

Task<> Backend::make_and_deliver(std::shared_ptr<Making> making) {
  makings_.insert(making.get());
  SandboxPtr sandbox;
  std::exception_ptr failure;
  try {
    sandbox = co_await make(*making);
  } catch (const Error&) {
    failure = std::current_exception();
  } catch (const std::exception& error) {
    failure = std::make_exception_ptr(did_not_start(making->script.has_value(), error.what()));
  }
  makings_.erase(making.get());
  if (making->deliver) making->deliver(std::move(sandbox), failure);
}

Task<SandboxPtr> Backend::make(Making& making) {
  if (making.only_checks) {
    Callback check = [&] { making.revision = engine_.revision(); };
    co_await workers_.run(std::move(check));
    note_revision(making.revision);
    co_return nullptr;
  }
  const Patience patience{making.deadline, making.interrupted.fd()};
  if (!traits_) co_await learn_traits(patience);
  making.env.insert(traits_->enforcement.env.begin(), traits_->enforcement.env.end());
  if (making.only_probes || !traits_->enforcement.refusal.empty() ||
      (traits_->max_script_bytes && !making.script))
    co_return nullptr;
  SandboxPtr sandbox = co_await start_sandbox(making);
  // Its modules changed while they were being loaded. One more try is all, in case they always do.
  if (making.is_warm && making.revision != 0 && making.revision < revision_) {
    sandbox.reset();
    sandbox = co_await start_sandbox(making);
  }
  co_return std::move(sandbox);
}

Task<SandboxPtr> Backend::start_sandbox(Making& making) {
  Engine::Started started;
  const Patience patience{making.deadline, making.interrupted.fd()};
  Callback start = [&] {
    started = engine_.start(making.budget, making.can_be_forked, making.script, patience);
  };
  co_await workers_.run(std::move(start));
  const Vintage vintage = started.vintage;
  making.revision = vintage.revision;
  note_revision(vintage.revision);

  // Warming a fork only moves work ahead, and adds a little. That is a loss while requests wait.
  // But it is also how the host learns which files a new template has loaded.
  const bool needs_warming =
      making.is_warm && !(started.is_forked && Clock::now() < in_demand_until_ &&
                          watched_revision_ == vintage.revision);
  const protocol::Setup setup{static_cast<uint64_t>(config_.lease.count()),
                              to_environment(making.env)};
  auto sandbox = std::make_unique<Sandbox>(runtime_.loop, workers_, std::move(started), setup, own_,
                                           making.budget);
  sandbox->tether = tether_;
  GuestLink& link = sandbox->link();
  if (traits_->enforcement.confines) co_await confine(making, *sandbox);
  std::string loaded_files;
  const auto take_files = [&](const protocol::Frame& frame) {
    if (frame.type != Type::out || loaded_files.size() > protocol::kMaxDisplayBytes)
      throw protocol::Malformed("an unexpected frame");
    loaded_files += frame.payload;
  };
  std::optional<Channel> warming;
  if (needs_warming) {
    warming.emplace(link, making.waker, Type::warm, protocol::encode(own_.languages.at("python")),
                    take_files);
  }
  const Channel* job = warming ? &*warming : nullptr;
  co_await await_guest(making, link, job);
  if (!link.refusal().empty()) throw Error(kRefused, link.refusal());
  if (!link.warning().empty()) sandbox->warnings.push_back(link.warning());
  // Any other trouble with the interpreter is for the run to meet and report, as a cold one would.
  if (job && job->outcome && job->outcome->error_name == "PreloadFailed") {
    throw Error(job->outcome->error_name,
                job->outcome->error_message.substr(0, protocol::kMaxPathBytes),
                Status::unavailable);
  }
  warming.reset();
  if (!loaded_files.empty()) co_await watch_loaded_files(std::move(loaded_files), vintage);
  if (proxy_) sandbox->use_proxy(*proxy_);
  co_return std::move(sandbox);
}

// `files` has a path on each line. No request has reached the sandbox that listed them.
Task<> Backend::watch_loaded_files(std::string files, Vintage vintage) {
  if (vintage.revision == 0 || (vintage.revision == watched_revision_ && files == watched_files_))
    co_return;
  uint64_t revision = 0;
  Callback watch = [&] {
    Strings paths;
    std::istringstream lines(files);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('/')) paths.push_back(line);
    }
    engine_.watch(paths, vintage);
    revision = engine_.revision();
  };
  co_await workers_.run(std::move(watch));
  note_revision(revision);
  if (vintage.revision < watched_revision_) co_return;
  watched_revision_ = vintage.revision;
  watched_files_ = std::move(files);
}

Task<> Backend::learn_traits(Patience patience) {
  Traits found;
  std::unique_ptr<Proxy> proxy;
  Callback probe = [&] {
    found = engine_.traits(patience);
    try {
      if (found.enforcement.uses_proxy)
        proxy = std::make_unique<Proxy>(
            runtime_, std::shared_ptr<const Config>(std::shared_ptr<void>(), &config_));
    } catch (const std::runtime_error& error) {
      throw Error(kMisconfigured, error.what(), Status::unavailable);
    }
  };
  co_await workers_.run(std::move(probe));
  if (traits_) co_return;
  traits_ = std::move(found);
  proxy_ = std::move(proxy);
}

Task<> Backend::confine(Making& making, Sandbox& sandbox) {
  const auto take_warning = [&](const protocol::Frame& frame) {
    if (frame.type != Type::warning || !sandbox.warnings.empty())
      throw protocol::Malformed("an unexpected frame");
    sandbox.warnings.emplace_back(frame.payload.substr(0, protocol::kMaxPathBytes));
  };
  const std::string payload =
      Enforcement::confinement(*config_.policy, proxy_ ? proxy_->authority_pem() : "");
  const Channel job(sandbox.link(), making.waker, Type::confine, payload, take_warning);
  co_await await_guest(making, sandbox.link(), &job);
  if (job.outcome && job.outcome->ending != protocol::Ending::finished) {
    const std::string& refusal = sandbox.link().refusal();
    throw Error(kRefused, refusal.empty()
                              ? job.outcome->error_message.substr(0, protocol::kMaxPathBytes)
                              : refusal);
  }
}

Task<> Backend::await_guest(Making& making, GuestLink& link, const Channel* job) {
  const WakeOnChange listening(link, making.waker);
  while (link.is_open() && !(job ? job->is_over() : link.has_greeted())) {
    if (making.interrupted.is_set() || Clock::now() >= making.deadline) throw too_slow(making);
    co_await making.waker.sleep_until(making.deadline);
  }
  if (!link.is_open() && !(link.is_replay() && link.has_greeted())) {
    throw did_not_start(link.is_replay(), "the sandbox did not start: " + link.why_closed());
  }
  found_limits_ = link.found_limits();
}

void Backend::correct(BackendReport& report) const {
  for (const auto& [name, how] : found_limits_) {
    if (report.limits.erase(name) == 0) continue;
    if (how.empty()) {
      report.notes.push_back("seen from inside a sandbox, the limit `" + name + "` does not hold");
    } else {
      report.limits[name] = how;
    }
  }
}

Error Backend::too_slow(const Making& making) const {
  return did_not_start(
      making.script.has_value(),
      "the sandbox did not start within start_timeout, " + describe_duration(own_.start_timeout));
}

void Backend::fill_pool() {
  wants_pool_ = true;
  try {
    while (warm_ && wants_pool_ && ready_.size() + filling_ < own_.pool &&
           Clock::now() >= paused_until_) {
      const auto making = begin_making(usual_budget_, {}, true);
      making->deliver = [this, began = Clock::now(), &revision = making->revision](
                            SandboxPtr made, const std::exception_ptr& failure) {
        refill_time_ = Clock::now() - began;
        add_to_pool({std::move(made), revision}, failure);
      };
      ++filling_;
      runtime_.spawn(make_and_deliver(making));
    }
  } catch (const std::system_error& error) {
    runtime_.log(LogLevel::warning, "backend {}: cannot fill the pool: {}", own_.name,
                 error.what());
  }
}

void Backend::add_to_pool(Pooled made, const std::exception_ptr& failure) {
  --filling_;
  if (!warm_) return;
  try {
    if (failure) std::rethrow_exception(failure);
    if (!made.sandbox) {  // The backend takes only whole requests, or none.
      wants_pool_ = false;
      return;
    }
    made.sandbox->link().on_change = [this] { do_chores_within(kChoresAfterDeath); };
    ready_.push_back(std::move(made));
    runtime_.log(LogLevel::debug, "backend {}: {} of {} ready in the pool", own_.name,
                 ready_.size(), own_.pool);
  } catch (const Error& error) {
    // The next request tries again, and is told why if it fails too.
    if (std::exchange(wants_pool_, false)) {
      runtime_.log(LogLevel::info, "backend {}: cannot fill the pool: {}", own_.name, error.what());
    }
  }
}

void Backend::retire(SandboxPtr sandbox) {
  if (!warm_) return;
  retired_.push_back(std::move(sandbox));
  do_chores_within(kChoresAfterRun);
}

void Backend::do_chores_within(Clock::duration delay) {
  const auto due = Clock::now() + delay;
  if (!warm_ || (chores_.is_set() && chores_due_ <= due)) return;
  chores_due_ = due;
  chores_.set(due);
}

void Backend::stop_warming() {
  warm_ = false;
  chores_.cancel();
  ready_.clear();
  retired_.clear();
}

void Backend::shut_down() {
  stop_warming();
  for (Making* making : makings_) making->interrupt();
}

bool Backend::is_idle() {
  return tether_.use_count() == 1 && makings_.empty() && workers_.is_idle();
}

void Backend::note_failure(const std::string& why) {
  last_failure_ = why;
  if (++failures_ < config_.pause.after || Clock::now() < paused_until_) return;
  paused_until_ = Clock::now() + config_.pause.duration;
  runtime_.log(LogLevel::warning, "backend {}: paused for {} after {} failures in a row", own_.name,
               describe_duration(config_.pause.duration), failures_);
}

void Backend::check_not_paused() const {
  const auto left = std::chrono::ceil<std::chrono::seconds>(paused_until_ - Clock::now());
  if (left <= 0s) return;
  throw Error("Paused",
              fmt::format("it is paused for another {} because it kept failing: {}",
                          describe_duration(left), last_failure_),
              Status::unavailable);
}

}  // namespace sandhost::detail
