#pragma once

#include <gtest/gtest.h>

namespace sandhost::testing {

// Prints a line for each case, and for a failure what was seen and what to do.
class Reporter : public ::testing::EmptyTestEventListener {
 public:
  void OnTestStart(const ::testing::TestInfo& test) override;
  void OnTestEnd(const ::testing::TestInfo& test) override;
  void OnTestProgramEnd(const ::testing::UnitTest& all) override;
};

}  // namespace sandhost::testing
