// Runs during the build, and writes every compiled filter to the header that its argument names.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "seccomp/generator/rules.hpp"

namespace sandhost::seccomp {
namespace {

// Writes the array NAME and, if the filter holds the guest's pid, the constant NAMEPidIndex.
void write_filter(std::ostream& out, const std::string& name,
                  const std::vector<sock_filter>& instructions) {
  out << "inline constexpr sock_filter " << name << "[] = {\n";
  for (const sock_filter& each : instructions) {
    out << "{" << each.code << "," << +each.jt << "," << +each.jf << "," << each.k << "U},\n";
  }
  out << "};\n";
  const auto placeholders = std::ranges::count(instructions, kPidPlaceholder, &sock_filter::k);
  if (placeholders > 1) throw std::runtime_error(name + " holds the guest's pid more than once");
  if (placeholders == 1) {
    const auto found = std::ranges::find(instructions, kPidPlaceholder, &sock_filter::k);
    out << "inline constexpr unsigned " << name << "PidIndex = " << found - instructions.begin()
        << ";\n";
  }
}

void write_filters(std::ostream& out, uint32_t architecture) {
  const auto write = [&](const std::string& name, const FilterBuilder& filter) {
    write_filter(out, name, filter.compile(architecture));
  };
  write("kGuestFilter", guest_rules());
  write("kMeasuredGuestFilter", with_measured_memory(guest_rules()));
  write("kMeasuredDiskFilter", measured_disk_rules());
  write("kAllowlistFilter", allowlist_rules());
  write("kSealFilter", seal_rules());
  write("kMeasuredSealFilter", with_measured_memory(seal_rules()));
  write("kForkTracingFilter", fork_tracing_rules());
  write("kCpuPinningFilter", cpu_pinning_rules());
  write("kFallbackFilter", fallback_rules());
  write("kMemoryFallbackFilter", with_size_calls(fallback_rules(), false));
  write("kSizeFallbackFilter", with_size_calls(fallback_rules(), true));
  const FilterBuilder allow_all(SCMP_ACT_ALLOW, SCMP_ACT_ALLOW);
  write("kMemoryFilter", with_size_calls(allow_all, false));
  write("kSizeFilter", with_size_calls(allow_all, true));
}

// The rules take their constants from this machine's headers, so they must use only those that are
// the same on both architectures. O_DIRECTORY, O_NOFOLLOW, O_DIRECT and O_TMPFILE are not.
void write_header(std::ostream& out) {
  out << "#pragma once\n#include <linux/filter.h>\n#if defined(__x86_64__)\n";
  write_filters(out, SCMP_ARCH_X86_64);
  out << "#elif defined(__aarch64__)\n";
  write_filters(out, SCMP_ARCH_AARCH64);
  out << "#else\n#error \"sandhost has seccomp filters only for x86-64 and arm64\"\n#endif\n";
}

}  // namespace
}  // namespace sandhost::seccomp

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    // The filters must not depend on what the build machine's kernel can do.
    seccomp_api_set(6);
    std::ofstream out(argv[1]);
    sandhost::seccomp::write_header(out);
    return out.flush() ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
