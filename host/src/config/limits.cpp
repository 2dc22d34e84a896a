#include "config/limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

// Describes one limit, so that the code below can treat them all alike.
template <class T>
struct LimitField {
  std::string_view name;
  std::optional<T> Limits::* optional_value;
  T ResolvedLimits::* value;
  T minimum;
  // The limit's SANDHOST_LIMIT_* bit, or zero if the host enforces the limit itself.
  uint32_t bit;

  std::string show(T amount) const {
    if constexpr (std::is_integral_v<T>) {
      if (!(bit & (SANDHOST_LIMIT_PROCESSES | SANDHOST_LIMIT_GPUS))) return describe_size(amount);
    }
    if constexpr (std::is_same_v<T, Duration>) {
      return describe_duration(amount);
    } else {
      return fmt::format("{}", amount);
    }
  }
};

void for_each_limit(const auto& visit) {
  visit(LimitField<uint64_t>{"memory", &Limits::memory, &ResolvedLimits::memory, 8 << 20,
                             SANDHOST_LIMIT_MEMORY});
  visit(
      LimitField<double>{"cpus", &Limits::cpus, &ResolvedLimits::cpus, 0.01, SANDHOST_LIMIT_CPUS});
  visit(LimitField<uint64_t>{"processes", &Limits::processes, &ResolvedLimits::processes, 1,
                             SANDHOST_LIMIT_PROCESSES});
  visit(LimitField<uint64_t>{"disk", &Limits::disk, &ResolvedLimits::disk, 64 << 10,
                             SANDHOST_LIMIT_DISK});
  visit(LimitField<uint64_t>{"output", &Limits::output, &ResolvedLimits::output, 1, 0});
  visit(LimitField<uint64_t>{"gpus", &Limits::gpus, &ResolvedLimits::gpus, 0, SANDHOST_LIMIT_GPUS});
  visit(LimitField<Duration>{"cpu_time", &Limits::cpu_time, &ResolvedLimits::cpu_time, 1ms, 0});
}

}  // namespace

ResolvedLimits ResolvedLimits::resolve(const BackendConfig& backend, const Limits& asked) {
  ResolvedLimits resolved{.timeout = backend.timeout,
                          .has_own_output_limit = backend.limits.output || asked.output};
  for_each_limit([&](const auto& limit) {
    auto& value = resolved.*limit.value;
    const auto& configured = backend.limits.*limit.optional_value;
    const auto& wanted = asked.*limit.optional_value;
    value = configured.value_or(value);
    if (wanted && !(*wanted >= limit.minimum)) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("the limit `{}` is {}, and must be at least {}", limit.name,
                              limit.show(*wanted), limit.show(limit.minimum)));
    }
    if (wanted && *wanted > value) {
      throw Error(
          ErrorCode::bad_request,
          fmt::format("the limit `{0}` is {1}, but a request may only lower backend {2}'s {3}; "
                      "raise limits.{0} in the config",
                      limit.name, limit.show(*wanted), quote(backend.name), limit.show(value)));
    }
    value = wanted.value_or(value);
    if ((configured || wanted) && value > decltype(limit.minimum){} &&
        std::ranges::count(backend.allow_unenforced, limit.name) == 0) {
      resolved.required |= limit.bit;
    }
  });
  return resolved;
}

ResolvedLimits ResolvedLimits::stricter_of(const ResolvedLimits& other) const {
  ResolvedLimits resolved = *this;
  resolved.required |= other.required;
  for_each_limit([&](const auto& limit) {
    resolved.*limit.value = std::min(this->*limit.value, other.*limit.value);
    if (resolved.*limit.value == decltype(limit.minimum){}) resolved.required &= ~limit.bit;
  });
  resolved.timeout = std::min(timeout, other.timeout);
  resolved.has_own_output_limit |= other.has_own_output_limit;
  return resolved;
}

ResolvedLimits ResolvedLimits::for_job(const BackendConfig& backend, const Limits& asked) const {
  ResolvedLimits limits = *this;
  if (!asked.output && !asked.cpu_time) return limits;
  const ResolvedLimits wanted =
      resolve(backend, {.output = asked.output, .cpu_time = asked.cpu_time});
  if (asked.output) limits.output = wanted.output;
  if (asked.cpu_time) limits.cpu_time = wanted.cpu_time;
  return limits;
}

protocol::CpuTerms ResolvedLimits::cpu_terms() const {
  return {.time_limit_ms = cpu_time == kUnlimited ? 0 : static_cast<uint64_t>(cpu_time.count()),
          .millicpus = spec().millicpus};
}

bool ResolvedLimits::same_sandbox(const ResolvedLimits& other) const {
  return memory == other.memory && cpus == other.cpus && processes == other.processes &&
         disk == other.disk && gpus == other.gpus && required == other.required;
}

void ResolvedLimits::require_same(const Limits& asked) const {
  for_each_limit([&](const auto& limit) {
    const auto& wanted = asked.*limit.optional_value;
    if (limit.bit == 0 || !wanted || *wanted == this->*limit.value) return;
    throw Error(ErrorCode::bad_request,
                fmt::format("this session's limit `{}` is {}, and was fixed when it opened",
                            limit.name, limit.show(this->*limit.value)));
  });
}

Strings ResolvedLimits::required_names() const {
  Strings names;
  for_each_limit([&](const auto& limit) {
    if (required & limit.bit) names.emplace_back(limit.name);
  });
  return names;
}

Dictionary ResolvedLimits::described() const {
  Dictionary values;
  for_each_limit(
      [&](const auto& limit) { values.emplace(limit.name, limit.show(this->*limit.value)); });
  if (cpu_time == kUnlimited) values.erase("cpu_time");
  return values;
}

sandhost_sandbox_spec ResolvedLimits::spec() const {
  return {.size = sizeof(sandhost_sandbox_spec),
          .required_limits = required,
          .memory_bytes = memory,
          .disk_bytes = disk,
          .millicpus = static_cast<uint32_t>(std::lround(cpus * 1000)),
          .processes = static_cast<uint32_t>(processes + 1),  // The guest counts too.
          .gpus = static_cast<uint32_t>(gpus)};
}

}  // namespace sandhost::detail
