// The output of `sandhost plugin test`, which replaces GoogleTest's own.
#pragma once

#include <gtest/gtest.h>

namespace sandhost::testing {

// Prints one line for each case to standard output. After a failure it also prints what the case
// observed, and advice on the likely cause.
class Reporter : public ::testing::EmptyTestEventListener {
 public:
  void OnTestStart(const ::testing::TestInfo& test) override;
  void OnTestEnd(const ::testing::TestInfo& test) override;
  void OnTestProgramEnd(const ::testing::UnitTest& all) override;
};

}  // namespace sandhost::testing
