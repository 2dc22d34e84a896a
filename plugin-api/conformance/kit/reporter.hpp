// The output of `sandhost plugin test`, which replaces GoogleTest's own.
#pragma once

#include <string>
#include <vector>

#include "kit/case_result.hpp"

namespace sandhost::testing {

// Prints one line for each case to standard output, and keeps the results. After a failure it also
// prints what the case observed, and advice on the likely cause.
class Reporter {
 public:
  // Prints the name of a case that is about to run, so that the user sees what is being waited for.
  void announce(const std::string& name);
  void add(CaseResult result);
  // Records that the named cases will not run, and prints the reason once.
  void leave_out(const std::vector<std::string>& names, const std::string& reason);
  void print_totals() const;

  const std::vector<CaseResult>& results() const { return results_; }

 private:
  std::vector<CaseResult> results_;
  bool is_announced_ = false;
};

// Returns the findings and the advice as lines that are labelled "saw" and "why".
std::string describe_failure(const CaseResult& result);

}  // namespace sandhost::testing
