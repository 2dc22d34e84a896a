// The GoogleTest fixtures and assertions that the conformance suite and the unit tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sandhost/sandhost.hpp>

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "support/backend.hpp"
#include "support/environment.hpp"
#include "support/leaks.hpp"

namespace sandhost {

// Lets GoogleTest print a Status by its name.
inline void PrintTo(Status status, std::ostream* out) {  // NOLINT(readability-identifier-naming)
  *out << to_string(status);
}

namespace testing {

using namespace std::chrono_literals;

// Marks the failure message of a leak, so that the reporter can give the advice on leaks.
inline constexpr std::string_view kLeftBehind = "left behind: ";

// Fails the test, showing the whole result, unless `result` has this status. Returns `result`.
Result expect_status(Status status, Result result, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());

// Like expect_status(), but the run must have succeeded with exactly `out` as its standard output.
Result expect_output(const std::string& out, Result result, const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());

// Like expect_status(), but the result must also have an error called `name` whose message contains
// `in_message`.
Result expect_failure(Status status, const std::string& name, const std::string& in_message,
                      Result result, const char* file = __builtin_FILE(),
                      int line = __builtin_LINE());

// Fails the test unless `text` contains `part`.
void expect_contains(const std::string& text, const std::string& part,
                     const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Calls `work`, and returns the message of the Error that it throws, or an empty string.
std::string error_from(const std::function<void()>& work);

// Reads the operation's output until it contains `wanted`, and returns all that was read. Fails the
// test if the output ends first, or is silent for a minute.
std::string read_until(Operation& operation, const std::string& wanted);

// Owns a host for the backend under test. After the test it closes the host, and fails the test if
// any process, thread, fd, mount, cgroup, file or engine object is left.
class HostTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Closes the current host and opens another. `config` overrides keys of the config file, and
  // `options` overrides the backend's options; both are YAML. A `warm` host keeps a pool.
  const Host& configure(const std::string& config, const std::string& options = {},
                        bool warm = true);

  // Returns the current host, which is opened on first use.
  const Host& host() { return host_ ? *host_ : configure({}); }

  // Runs an action, or Python code, on the current host and waits for the result.
  Result run(Action action) { return host().run(std::move(action)); }
  Result run(std::string code) { return host().run(std::move(code)); }

  // Returns a temporary folder that is removed when the test ends.
  const ScratchFolder& scratch() { return scratch_ ? *scratch_ : scratch_.emplace(); }

  // Returns all that the test's hosts have logged so far. Any thread may call this.
  std::string log();

  // Returns how many times `text` occurs in log().
  size_t count_in_log(const std::string& text);

 private:
  std::vector<std::string> before_;
  std::mutex log_mutex_;
  std::string log_;
  std::optional<ScratchFolder> scratch_;
  std::optional<Host> host_;
};

// A HostTest that is skipped if the backend has no sessions.
class SessionTest : public HostTest {
 protected:
  void SetUp() override;
};

}  // namespace testing
}  // namespace sandhost
