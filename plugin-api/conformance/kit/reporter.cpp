#include "kit/reporter.hpp"

#include <algorithm>
#include <iostream>
#include <sstream>
#include <utility>

#include "kit/advice.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

constexpr int kMaxFailuresShown = 3;

std::string name_of(const ::testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + "." + test.name();
}

void print_indented(std::string label, std::string_view text) {
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    if (line == "Failed" || line.empty()) continue;
    label.resize(6, ' ');
    std::cout << "    " << std::exchange(label, {}) << line << '\n';
  }
}

void explain(const ::testing::TestInfo& test) {
  const ::testing::TestResult& result = *test.result();
  bool leaked = false;
  bool failed_otherwise = false;
  for (int i = 0, shown = 0; i < result.total_part_count(); ++i) {
    const ::testing::TestPartResult& part = result.GetTestPartResult(i);
    if (!part.failed()) continue;
    const std::string_view message = part.message();
    const size_t leak = message.find(kLeftBehind);
    (leak == std::string::npos ? failed_otherwise : leaked) = true;
    if (leak != std::string::npos) {
      print_indented("saw", message.substr(leak));
    } else if (shown++ < kMaxFailuresShown) {
      print_indented("saw", message);
    }
  }
  const auto advice = std::ranges::find_if(all_advice(), [&](const Advice& each) {
    return name_of(test).starts_with(each.case_prefix);
  });
  if (failed_otherwise && advice != all_advice().end()) print_indented("why", advice->text);
  if (leaked) print_indented("why", advice_on_leaks());
}

}  // namespace

// The name is printed before the case runs, so that a hang or a crash shows which case caused it.
void Reporter::OnTestStart(const ::testing::TestInfo& test) {
  std::cout << name_of(test) << ": " << std::flush;
}

void Reporter::OnTestEnd(const ::testing::TestInfo& test) {
  const ::testing::TestResult& result = *test.result();
  if (result.Failed()) {
    std::cout << "FAILED\n";
    explain(test);
  } else if (result.Skipped()) {
    std::cout << "skipped, as " << result.GetTestPartResult(0).message() << '\n';
  } else {
    std::cout << "ok\n";
  }
  std::cout << std::flush;
}

void Reporter::OnTestProgramEnd(const ::testing::UnitTest& all) {
  std::cout << '\n'
            << all.successful_test_count() << " passed, " << all.skipped_test_count()
            << " skipped, " << all.failed_test_count() << " failed\n";
  if (all.Failed()) std::cout << "To run one case again, add --filter and its name.\n";
}

}  // namespace sandhost::testing
