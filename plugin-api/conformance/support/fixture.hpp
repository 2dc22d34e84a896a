#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sandhost/sandhost.hpp>

#include <mutex>

#include "support/backend.hpp"
#include "support/leaks.hpp"

namespace sandhost {

inline void PrintTo(Status status, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << to_string(status);
}

namespace testing {

using namespace std::chrono_literals;

// In the message of a failure that is a leak.
inline constexpr std::string_view kLeftBehind = "left behind: ";

// Each of these reports the whole result when it fails, and returns it.
Result expect_status(Status status, Result result, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());
Result expect_output(const std::string& out, Result result, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());
Result expect_failure(Status status, const std::string& name, const std::string& in_message,
                      Result result, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE());
void expect_contains(const std::string& text, const std::string& part,
                     const char* file = __builtin_FILE(), int line = __builtin_LINE());
// The message of the Error that `work` throws, or nothing.
std::string error_from(const std::function<void()>& work);
// Reads until the output holds `wanted`, or ends.
std::string read_until(Operation& operation, const std::string& wanted);

// Gives a test its hosts, and fails it if anything outlives them.
class HostTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Replaces the host with one that has these keys over the config's, and these backend options.
  const Host& configure(const std::string& config, const std::string& options = {},
                        bool warm = true);
  const Host& host() { return host_ ? *host_ : configure({}); }
  Result run(Action action) { return host().run(std::move(action)); }
  Result run(std::string code) { return host().run(std::move(code)); }
  const ScratchFolder& scratch() { return scratch_ ? *scratch_ : scratch_.emplace(); }

  std::string log();
  size_t count_in_log(const std::string& text);

 private:
  std::vector<std::string> before_;
  std::mutex log_mutex_;
  std::string log_;
  std::optional<ScratchFolder> scratch_;
  std::optional<Host> host_;
};

class SessionTest : public HostTest {
 protected:
  void SetUp() override;
};

}  // namespace testing
}  // namespace sandhost
