#include "sandbox/pool_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxExtraPools = 12;
constexpr size_t kExtraPoolSize = 2;
// A kind gets a pool once this many runs have wanted it. A template costs more, and so needs more.
constexpr unsigned kRunsForPool = 2;
constexpr unsigned kRunsForTemplate = 3;
// An extra pool ends when it has not been used for this long.
constexpr Duration kExtraPoolLifetime = 10min;
// A pool that was used this recently does not give way to a new one, so that two kinds do not keep
// replacing each other.
constexpr Duration kProtectedTime = 10s;
// A template's memory does not count against its forks' limit, so it may be only this part of that.
constexpr uint64_t kTemplatesPerMemoryLimit = 4;

bool is_prefix_of(const Strings& prefix, const Strings& whole) {
  return std::ranges::mismatch(prefix, whole).in1 == prefix.end();
}

std::string describe_kind(const SandboxKind& kind) {
  return kind.imports.empty() ? kind.language
                              : kind.language + " with " + join(kind.imports, ", ") + " imported";
}

}  // namespace

PoolSet::PoolSet(std::shared_ptr<SandboxFactory> factory, const CircuitBreaker& breaker)
    : factory_(std::move(factory)),
      breaker_(breaker),
      runtime_(factory_->plugin().runtime),
      backend_(factory_->plugin().backend),
      usual_(std::make_shared<SandboxPool>(
          factory_, breaker,
          SandboxKind{ResolvedLimits::resolve(backend_, {}), backend_.warm_language},
          backend_.pool)),
      expiry_(runtime_.loop, [this] { drop_expired(); }) {
  factory_->on_new_revision = [this] {
    usual_->drop_stale();
    // What was learnt about the old files' imports need not hold for the new ones.
    drop_extras();
  };
}

// Returns the pool with the most imports that `wanted` begins with, or null.
PoolSet::PoolPtr PoolSet::best_pool_for(const SandboxKind& wanted) const {
  PoolPtr best = usual_->kind().same_but_for_imports(wanted) ? usual_ : nullptr;
  for (const PoolPtr& pool : extras_) {
    const Strings& imports = pool->kind().imports;
    if (!pool->on_settled && pool->kind().same_but_for_imports(wanted) &&
        is_prefix_of(imports, wanted.imports) &&
        (!best || imports.size() > best->kind().imports.size())) {
      best = pool;
    }
  }
  return best;
}

Task<SandboxPtr> PoolSet::acquire(const SandboxKind& wanted, CancelScope& scope,
                                  HeadStart head_start) {
  const PoolPtr best = best_pool_for(wanted);
  std::optional<SandboxPool::Waiter> waiter;
  if (best) {
    SandboxPtr sandbox = co_await best->take(scope, head_start);
    if (sandbox) co_return std::move(sandbox);
    waiter.emplace(*best);
    sandbox = co_await try_fork(*best, scope);
    if (sandbox) co_return std::move(sandbox);
  }
  // Any language can run in a sandbox that was warmed for another.
  const SandboxKind plain{wanted.limits, backend_.warm_language};
  if (const PoolPtr other = best_pool_for(plain); other && other != best) {
    SandboxPtr sandbox = co_await other->take(scope, head_start);
    if (sandbox) co_return std::move(sandbox);
  }
  if (factory_->can_fork(wanted) && !factory_->needs_own_template(plain)) {
    co_return co_await factory_->create_warm(plain, factory_->source_for(plain), Urgency::awaited,
                                             scope);
  }
  const Dictionary no_env;
  co_return co_await factory_->create(wanted.limits, no_env, wanted.language, scope);
}

// Even if the pool is empty, a fork of its template is quicker than a cold start.
Task<SandboxPtr> PoolSet::try_fork(SandboxPool& pool, CancelScope& scope) {
  if (!factory_->is_template_language(pool.kind().language)) co_return nullptr;
  if (!pool.has_own_template()) co_return co_await pool.make_now(scope);
  try {
    if (!pool.is_stopped()) co_return co_await pool.make_now(scope);
  } catch (const Error&) {
    // The request does not need this template, and any other failure will happen again without it.
    scope.check_cancelled();
  }
  co_return nullptr;
}

void PoolSet::learn(const SandboxKind& wanted) {
  if (is_stopped() || backend_.pool == 0 || !factory_->traits().has_cheap_sandboxes()) return;
  const PoolPtr best = best_pool_for(wanted);
  const size_t fewest = best ? best->kind().imports.size() + 1 : 0;
  const size_t most = factory_->can_have_own_template(wanted) ? wanted.imports.size() : 0;
  std::optional<SandboxKind> recurring;
  SandboxKind kind{wanted.limits, wanted.language};
  for (size_t count = fewest; count <= most; ++count) {
    kind.imports.assign(wanted.imports.begin(), wanted.imports.begin() + static_cast<long>(count));
    const bool needs_template = factory_->needs_own_template(kind);
    if (needs_template && !factory_->can_have_own_template(kind)) continue;
    const unsigned runs = history_.count(kind, runtime_.loop.now());
    if (runs >= (needs_template ? kRunsForTemplate : kRunsForPool)) recurring = kind;
  }
  if (recurring) add_extra(*recurring);
}

// Pools are started one at a time, which bounds the CPU and the memory that templates take.
void PoolSet::add_extra(const SandboxKind& kind) {
  if (std::ranges::any_of(extras_, [](const PoolPtr& each) { return bool(each->on_settled); }) ||
      breaker_.is_paused() || (extras_.size() == kMaxExtraPools && !drop_idlest(false))) {
    return;
  }
  const PoolPtr pool = extras_.emplace_back(std::make_shared<SandboxPool>(
      factory_, breaker_, kind, std::min<size_t>(backend_.pool, kExtraPoolSize)));
  pool->on_settled = [this, settled = pool.get()](const std::string& failure) {
    settle(*settled, failure);
  };
  drop_expired();
  pool->fill();
}

// Decides whether to keep a new pool, now that it has made its first sandbox or has failed to.
void PoolSet::settle(SandboxPool& pool, const std::string& failure) {
  const std::string obstacle = failure.empty() ? make_room_for_template(pool) : failure;
  if (obstacle.empty()) {
    runtime_.log(LogLevel::debug, "backend {}: keeping a pool for {}", backend_.name,
                 describe_kind(pool.kind()));
    return;
  }
  runtime_.log(LogLevel::info, "backend {}: keeping no pool for {}: {}", backend_.name,
               describe_kind(pool.kind()), obstacle);
  history_.bar(pool.kind(), runtime_.loop.now());
  drop(pool);
}

// Returns why the pool's template does not fit, or an empty string once it does.
std::string PoolSet::make_room_for_template(const SandboxPool& pool) {
  const uint64_t own = pool.own_template_bytes();
  if (own * kTemplatesPerMemoryLimit > pool.kind().limits.memory) {
    return fmt::format("its template takes {}, which is too large a part of limits.memory",
                       describe_size(own));
  }
  for (;;) {
    uint64_t total = 0;
    for (const PoolPtr& each : extras_) total += each->own_template_bytes();
    if (total <= backend_.template_budget) return {};
    if (own <= backend_.template_budget && drop_idlest(true)) continue;
    return fmt::format("its template takes {}, for which template_budget has no room",
                       describe_size(own));
  }
}

// Drops the extra pool that has been unused for longest. Returns false if all are still in use.
bool PoolSet::drop_idlest(bool needs_template) {
  SandboxPool* idlest = nullptr;
  for (const PoolPtr& each : extras_) {
    if ((needs_template && !each->has_own_template()) ||
        each->used_at() + kProtectedTime > runtime_.loop.now()) {
      continue;
    }
    if (!idlest || each->used_at() < idlest->used_at()) idlest = each.get();
  }
  if (idlest) drop(*idlest);
  return idlest != nullptr;
}

void PoolSet::drop(SandboxPool& pool) {
  pool.stop();
  std::erase_if(extras_, [&](const PoolPtr& each) { return each.get() == &pool; });
}

void PoolSet::drop_expired() {
  expiry_.cancel();
  for (const PoolPtr& each : std::vector(extras_)) {
    const auto due = each->used_at() + kExtraPoolLifetime;
    if (due <= runtime_.loop.now()) {
      drop(*each);
    } else if (due < expiry_.due()) {
      expiry_.set(due);
    }
  }
}

void PoolSet::drop_extras() {
  for (const PoolPtr& each : std::exchange(extras_, {})) each->stop();
  history_.clear();
  expiry_.cancel();
}

void PoolSet::stop() {
  factory_->on_new_revision = nullptr;
  usual_->stop();
  drop_extras();
}

PoolLevel PoolSet::level() const {
  PoolLevel total = usual_->level();
  for (const PoolPtr& each : extras_) {
    total.ready += each->level().ready;
    total.size += each->level().size;
  }
  return total;
}

}  // namespace sandhost::detail
