#include "seccomp/generator/filter_builder.hpp"

#include <unistd.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <string>

#include "posix/error.hpp"
#include "posix/linux/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::seccomp {
namespace {

// libseccomp returns a negated errno.
void check_libseccomp(int result, std::string_view subject) {
  errno = -result;
  check(result, subject);
}

}  // namespace

scmp_arg_cmp arg_is(unsigned index, uint64_t value, uint64_t mask) {
  return {index, SCMP_CMP_MASKED_EQ, mask, value};
}

scmp_arg_cmp arg_has(unsigned index, uint64_t bits) {
  return arg_is(index, bits, bits);
}

scmp_arg_cmp arg_is_not(unsigned index, uint64_t value) {
  return {index, SCMP_CMP_NE, value, 0};
}

FilterBuilder::FilterBuilder(uint32_t default_action, uint32_t foreign_abi_action)
    : default_action_(default_action), foreign_abi_action_(foreign_abi_action) {}

void FilterBuilder::add(uint32_t action, std::string_view calls,
                        const std::vector<scmp_arg_cmp>& conditions) {
  for (const std::string& call : split(calls, ' ')) rules_.push_back({action, call, conditions});
}

std::vector<sock_filter> FilterBuilder::compile(uint32_t architecture) const {
  const std::unique_ptr<void, void (*)(void*)> context(seccomp_init(default_action_),
                                                       seccomp_release);
  if (architecture != seccomp_arch_native()) {
    check_libseccomp(seccomp_arch_add(context.get(), architecture), "seccomp_arch_add");
    check_libseccomp(seccomp_arch_remove(context.get(), SCMP_ARCH_NATIVE), "seccomp_arch_remove");
  }
  check_libseccomp(seccomp_attr_set(context.get(), SCMP_FLTATR_ACT_BADARCH, foreign_abi_action_),
                   "the action for other ABIs");
  // The kernel runs a filter once for every call number as it loads it, so the long allowlist is
  // laid out as a binary tree.
  constexpr uint32_t kLinear = 1;
  constexpr uint32_t kBinaryTree = 2;
  check_libseccomp(seccomp_attr_set(context.get(), SCMP_FLTATR_CTL_OPTIMIZE,
                                    default_action_ == SCMP_ACT_ALLOW ? kLinear : kBinaryTree),
                   "the filter's layout");

  for (const auto& [action, call, conditions] : rules_) {
    // libseccomp takes this machine's number for a call, and translates it.
    const int number = seccomp_syscall_resolve_name(call.c_str());
    if (number == __NR_SCMP_ERROR) throw std::runtime_error("libseccomp does not know " + call);
    if (seccomp_syscall_resolve_name_arch(architecture, call.c_str()) < 0) continue;
    check_libseccomp(
        seccomp_rule_add_array(context.get(), action, number,
                               static_cast<unsigned>(conditions.size()), conditions.data()),
        call);
  }

  const Fd file = make_memory_file("filter");
  check_libseccomp(seccomp_export_bpf(context.get(), file.get()), "seccomp_export_bpf");
  ::lseek(file.get(), 0, SEEK_SET);
  std::vector<sock_filter> instructions;
  for (sock_filter next{}; ::read(file.get(), &next, sizeof next) == sizeof next;) {
    instructions.push_back(next);
  }
  return instructions;
}

}  // namespace sandhost::seccomp
