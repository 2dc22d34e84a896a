#include "config/limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace sandhost::detail {
namespace {

template <class T>
struct Limit {
  std::string_view name;
  std::optional<T> Limits::* given;
  T ResolvedLimits::* held;
  T least;
  uint32_t bit;

  std::string show(T value) const {
    if constexpr (std::is_integral_v<T>) {
      if (!(bit & (SANDHOST_LIMIT_PROCESSES | SANDHOST_LIMIT_GPUS))) return describe_size(value);
    }
    return fmt::format("{}", value);
  }
};

void for_each_limit(const auto& visit) {
  visit(Limit<uint64_t>{"memory", &Limits::memory, &ResolvedLimits::memory, 8 << 20,
                        SANDHOST_LIMIT_MEMORY});
  visit(Limit<double>{"cpus", &Limits::cpus, &ResolvedLimits::cpus, 0.01, SANDHOST_LIMIT_CPUS});
  visit(Limit<uint64_t>{"processes", &Limits::processes, &ResolvedLimits::processes, 1,
                        SANDHOST_LIMIT_PROCESSES});
  visit(
      Limit<uint64_t>{"disk", &Limits::disk, &ResolvedLimits::disk, 64 << 10, SANDHOST_LIMIT_DISK});
  visit(Limit<uint64_t>{"output", &Limits::output, &ResolvedLimits::output, 1, 0});
  visit(Limit<uint64_t>{"gpus", &Limits::gpus, &ResolvedLimits::gpus, 0, SANDHOST_LIMIT_GPUS});
}

}  // namespace

ResolvedLimits ResolvedLimits::resolve(const BackendConfig& backend, const Limits& asked) {
  ResolvedLimits budget{.timeout = backend.timeout,
                        .has_own_output_limit = backend.limits.output || asked.output};
  for_each_limit([&](const auto& limit) {
    auto& held = budget.*limit.held;
    const auto& configured = backend.limits.*limit.given;
    const auto& wanted = asked.*limit.given;
    held = configured.value_or(held);
    if (wanted && !(*wanted >= limit.least)) {
      throw Error("BadRequest",
                  fmt::format("the limit `{}` is {}, and must be at least {}", limit.name,
                              limit.show(*wanted), limit.show(limit.least)));
    }
    if (wanted && *wanted > held) {
      throw Error(
          "BadRequest",
          fmt::format("the limit `{0}` is {1}, but a request may only lower backend {2}'s {3}; "
                      "raise limits.{0} in the config",
                      limit.name, limit.show(*wanted), quote(backend.name), limit.show(held)));
    }
    held = wanted.value_or(held);
    if ((configured || wanted) && held > 0 &&
        std::ranges::count(backend.allow_unenforced, limit.name) == 0) {
      budget.required |= limit.bit;
    }
  });
  return budget;
}

ResolvedLimits ResolvedLimits::stricter_of(const ResolvedLimits& other) const {
  ResolvedLimits budget = *this;
  budget.required |= other.required;
  for_each_limit([&](const auto& limit) {
    budget.*limit.held = std::min(this->*limit.held, other.*limit.held);
    if (budget.*limit.held == 0) budget.required &= ~limit.bit;
  });
  budget.timeout = std::min(timeout, other.timeout);
  budget.has_own_output_limit |= other.has_own_output_limit;
  return budget;
}

bool ResolvedLimits::same_sandbox(const ResolvedLimits& other) const {
  return memory == other.memory && cpus == other.cpus && processes == other.processes &&
         disk == other.disk && gpus == other.gpus && required == other.required;
}

void ResolvedLimits::require_same(const Limits& asked) const {
  for_each_limit([&](const auto& limit) {
    const auto& wanted = asked.*limit.given;
    if (limit.bit == 0 || !wanted || *wanted == this->*limit.held) return;
    throw Error("BadRequest",
                fmt::format("this session's limit `{}` is {}, and was fixed when it opened",
                            limit.name, limit.show(this->*limit.held)));
  });
}

Strings ResolvedLimits::required_names() const {
  Strings names;
  for_each_limit([&](const auto& limit) {
    if (required & limit.bit) names.emplace_back(limit.name);
  });
  return names;
}

sandhost_sandbox_spec ResolvedLimits::spec() const {
  return {.size = sizeof(sandhost_sandbox_spec),
          .required_limits = required,
          .memory_bytes = memory,
          .disk_bytes = disk,
          .millicpus = static_cast<uint32_t>(std::lround(cpus * 1000)),
          .processes = static_cast<uint32_t>(processes + 1),  // The guest is one.
          .gpus = static_cast<uint32_t>(gpus)};
}

}  // namespace sandhost::detail
