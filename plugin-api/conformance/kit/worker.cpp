#include "kit/worker.hpp"

#include <fnmatch.h>

#include "posix/strings.hpp"
#include "support/fixture.hpp"

namespace sandhost::testing {
namespace {

using Kind = Progress::Kind;

std::string name_of(const ::testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + "." + test.name();
}

// Passes each finding on at once, so that it survives a later crash of the same case.
class ProgressListener : public ::testing::EmptyTestEventListener {
 public:
  explicit ProgressListener(ProgressSink report) : report_(std::move(report)) {}

  void OnTestStart(const ::testing::TestInfo& test) override {
    report_({Kind::began, name_of(test)});
  }
  void OnTestPartResult(const ::testing::TestPartResult& part) override {
    if (part.failed()) report_({Kind::failed, part.message()});
    if (part.skipped()) report_({Kind::skipped, part.message()});
  }
  void OnTestEnd(const ::testing::TestInfo& /*test*/) override { report_({Kind::ended}); }

 private:
  ProgressSink report_;
};

std::string describe_claims(const BackendReport& backend) {
  std::string text =
      "Testing " + backend.plugin + ", which claims:\n  isolation: " + backend.isolation + '\n';
  for (const std::string& ability : backend.abilities) text.append("  ").append(ability) += '\n';
  for (const auto& [limit, how] : backend.limits) {
    text.append("  limit on ").append(limit).append(": ").append(how) += '\n';
  }
  return text;
}

// The host reports a call that fails in diagnose(), so the steps before it ignore their results.
BackendReport diagnose_in_steps(const ProgressSink& report) {
  const std::string& backend = chosen_backend().backend;
  report({Kind::step, "while the library was loading"});
  error_from([] { check_config(chosen_backend()); });
  const Host host = cold_host();
  if (backend.empty()) {
    report({Kind::step, "in `open`, `probe` or `create`"});
  } else {
    // A dry run is the one request that probes a backend and makes no sandbox.
    report({Kind::step, "in `open`, `probe` or `collect`"});
    if (host.collect_garbage(backend, true).at(0).problem.empty()) report({Kind::probed, backend});
    report({Kind::step, "in `create`, or before the guest answered"});
  }
  Operation waiting = start_waiting_run(host);
  report({Kind::step, "in `destroy` or `close`"});
  waiting.cancel();
  host.close();
  report({Kind::step, "during a trial run on a second host"});
  return cold_host().diagnose(backend);
}

}  // namespace

bool is_slow_case(const std::string& name) {
  return name.starts_with("Slow") || contains(name, ".Slow");
}

std::vector<std::string> list_cases(const std::string& filter, bool with_slow) {
  const ::testing::UnitTest& all = *::testing::UnitTest::GetInstance();
  const std::string pattern = "*" + filter + "*";
  std::vector<std::string> names;
  for (int i = 0; i < all.total_test_suite_count(); ++i) {
    const ::testing::TestSuite& suite = *all.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      std::string name = name_of(*suite.GetTestInfo(j));
      if (::fnmatch(pattern.c_str(), name.c_str(), 0) == 0 && (with_slow || !is_slow_case(name))) {
        names.push_back(std::move(name));
      }
    }
  }
  return names;
}

bool check_start(const ProgressSink& report) {
  report({Kind::began, std::string(kStartCheck)});
  BackendReport backend;
  const std::string refusal = error_from([&] { backend = diagnose_in_steps(report); });
  if (backend.usable) {
    report({Kind::probed, backend.name});
    report({Kind::claims, describe_claims(backend)});
  } else {
    report({Kind::failed, refusal + backend.problem});
  }
  report({Kind::ended});
  return backend.usable;
}

void run_cases(const std::vector<std::string>& names, const ProgressSink& report) {
  // GoogleTest would run only a share of the cases if it found these.
  ::unsetenv("GTEST_TOTAL_SHARDS");
  ::unsetenv("GTEST_SHARD_INDEX");
  GTEST_FLAG_SET(filter, join(names, ":"));
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new ProgressListener(report));
  std::ignore = RUN_ALL_TESTS();
}

void remove_leftovers(const std::string& backend) {
  for (const Sweep& sweep : cold_host().collect_garbage(backend)) {
    if (!sweep.problem.empty()) throw std::runtime_error(sweep.problem);
  }
}

}  // namespace sandhost::testing
