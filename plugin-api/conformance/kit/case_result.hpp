// What `sandhost plugin test` knows about one case.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace sandhost::testing {

struct CaseResult {
  enum class Verdict : uint8_t { passed, skipped, failed, crashed, hung, not_run };

  bool is_failure() const {
    return verdict == Verdict::failed || verdict == Verdict::crashed || verdict == Verdict::hung;
  }

  // The name has the form "Suite.Case".
  std::string name{};
  Verdict verdict = Verdict::passed;
  // What went wrong, with the main finding first, or the reason that the case was left out.
  std::vector<std::string> findings{};
  // The likely causes of a failure, and what to do about them.
  std::vector<std::string> advice{};
  // The end of what the plugin printed during the case.
  std::string output{};
  std::chrono::duration<double> time{};
};

}  // namespace sandhost::testing
