#include "seccomp/generator/filter_builder.hpp"

#include <unistd.h>

#include <cerrno>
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
    : context_(seccomp_init(default_action), seccomp_release) {
  check_libseccomp(seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, foreign_abi_action),
                   "the action for other ABIs");
  // The kernel runs a filter once for every call number as it loads it, so the long allowlist is
  // laid out as a binary tree.
  constexpr uint32_t kLinear = 1;
  constexpr uint32_t kBinaryTree = 2;
  check_libseccomp(seccomp_attr_set(context_.get(), SCMP_FLTATR_CTL_OPTIMIZE,
                                    default_action == SCMP_ACT_ALLOW ? kLinear : kBinaryTree),
                   "the filter's layout");
}

void FilterBuilder::add(uint32_t action, std::string_view calls,
                        const std::vector<scmp_arg_cmp>& conditions) {
  for (const std::string& call : split(calls, ' ')) {
    const int number = seccomp_syscall_resolve_name(call.c_str());
    if (number == __NR_SCMP_ERROR) throw std::runtime_error("libseccomp does not know " + call);
    if (number < 0) continue;  // This architecture lacks the call.
    check_libseccomp(
        seccomp_rule_add_array(context_.get(), action, number,
                               static_cast<unsigned>(conditions.size()), conditions.data()),
        call);
  }
}

std::vector<sock_filter> FilterBuilder::compile() const {
  const Fd file = make_memory_file("filter");
  check_libseccomp(seccomp_export_bpf(context_.get(), file.get()), "seccomp_export_bpf");
  ::lseek(file.get(), 0, SEEK_SET);
  std::vector<sock_filter> instructions;
  for (sock_filter next{}; ::read(file.get(), &next, sizeof next) == sizeof next;) {
    instructions.push_back(next);
  }
  return instructions;
}

}  // namespace sandhost::seccomp
