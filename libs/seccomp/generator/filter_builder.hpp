// A wrapper over libseccomp that names system calls by strings and compiles a filter to BPF.
#pragma once

#include <linux/filter.h>
#include <seccomp.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sandhost::seccomp {

// Matches a call whose argument number `index`, masked with `mask`, equals `value`. The default
// mask drops the top half, because the kernel ignores the top half of an int argument.
scmp_arg_cmp arg_is(unsigned index, uint64_t value, uint64_t mask = UINT32_MAX);

// Matches a call whose argument number `index` has all of `bits` set.
scmp_arg_cmp arg_has(unsigned index, uint64_t bits);

// Matches a call whose argument number `index` differs from `value` in any of its 64 bits.
scmp_arg_cmp arg_is_not(unsigned index, uint64_t value);

// Collects the rules of one filter, for any architecture. Actions are SCMP_ACT_* values.
class FilterBuilder {
 public:
  // A call that matches no rule gets `default_action`. A call through another ABI, such as i386 or
  // x32, gets `foreign_abi_action`.
  explicit FilterBuilder(uint32_t default_action,
                         uint32_t foreign_abi_action = SCMP_ACT_KILL_PROCESS);

  // Gives `action` to each of the space-separated `calls` when all of `conditions` hold. A call
  // that an architecture lacks is left out of its filter.
  void add(uint32_t action, std::string_view calls,
           const std::vector<scmp_arg_cmp>& conditions = {});

  // Returns the filter's BPF instructions for `architecture`, an SCMP_ARCH_* value. Throws
  // std::runtime_error if libseccomp refuses.
  std::vector<sock_filter> compile(uint32_t architecture) const;

 private:
  struct CallRule {
    uint32_t action;
    std::string call;
    std::vector<scmp_arg_cmp> conditions;
  };

  uint32_t default_action_;
  uint32_t foreign_abi_action_;
  std::vector<CallRule> rules_;
};

}  // namespace sandhost::seccomp
