#include "kit/reporter.hpp"

#include <algorithm>
#include <iostream>
#include <utility>

#include "posix/strings.hpp"

namespace sandhost::testing {
namespace {

std::string label_each(std::string_view label, const std::vector<std::string>& texts) {
  std::string lines;
  for (const std::string& text : texts) {
    lines.append("    ").append(label).append("   ") += join(split(text, '\n'), "\n          ");
    lines += '\n';
  }
  return lines;
}

}  // namespace

std::string describe_failure(const CaseResult& result) {
  return label_each("saw", result.findings) + label_each("why", result.advice);
}

void Reporter::announce(const std::string& name) {
  std::cout << name << ": " << std::flush;
  is_announced_ = true;
}

void Reporter::add(CaseResult result) {
  if (!std::exchange(is_announced_, false)) std::cout << result.name << ": ";
  if (result.verdict == CaseResult::Verdict::passed) {
    std::cout << "ok\n";
  } else if (!result.is_failure()) {
    std::cout << "skipped, as " << result.findings.at(0) << '\n';
  } else if (!results_.empty() && describe_failure(results_.back()) == describe_failure(result)) {
    std::cout << "FAILED in the same way\n";
  } else {
    std::cout << "FAILED\n" << describe_failure(result);
  }
  std::cout << std::flush;
  results_.push_back(std::move(result));
}

void Reporter::leave_out(const std::vector<std::string>& names, const std::string& reason) {
  if (std::exchange(is_announced_, false)) std::cout << "stopped\n";
  if (names.empty()) return;
  std::cout << "\nThe remaining cases were not run, as " << reason << ".\n";
  for (const std::string& name : names) {
    results_.push_back({name, CaseResult::Verdict::not_run, {"not run, as " + reason}});
  }
}

void Reporter::print_totals() const {
  using enum CaseResult::Verdict;
  const auto count = [&](CaseResult::Verdict verdict) {
    return std::ranges::count(results_, verdict, &CaseResult::verdict);
  };
  const auto failures = std::ranges::count_if(results_, &CaseResult::is_failure);
  std::cout << '\n'
            << count(passed) << " passed, " << count(skipped) << " skipped, " << failures
            << " failed";
  if (count(not_run) > 0) std::cout << ", " << count(not_run) << " not run";
  std::cout << '\n';
  if (failures > 0) std::cout << "To run one case again, add --filter and its name.\n";
  std::cout << std::flush;
}

}  // namespace sandhost::testing
