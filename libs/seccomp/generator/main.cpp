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
void write_filter(std::ostream& out, const std::string& name, const FilterBuilder& filter) {
  const std::vector<sock_filter> instructions = filter.compile();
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

void write_header(std::ostream& out) {
  out << "#pragma once\n#include <linux/filter.h>\n";
  write_filter(out, "kGuestFilter", guest_rules());
  write_filter(out, "kMeasuredGuestFilter", with_measured_memory(guest_rules()));
  write_filter(out, "kAllowlistFilter", allowlist_rules());
  write_filter(out, "kSealFilter", seal_rules());
  write_filter(out, "kMeasuredSealFilter", with_measured_memory(seal_rules()));
  write_filter(out, "kForkTracingFilter", fork_tracing_rules());
  write_filter(out, "kCpuPinningFilter", cpu_pinning_rules());
  write_filter(out, "kFallbackFilter", fallback_rules());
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
