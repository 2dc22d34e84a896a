#include "support/fixture.hpp"

#include <algorithm>

namespace sandhost::testing {
namespace {

Result report_unless(bool holds, const std::string& wanted, Result result, const char* file,
                     int line) {
  if (!holds) {
    ADD_FAILURE_AT(file, line) << "wanted " << wanted.substr(0, 500) << "\ngot "
                               << to_json(result).substr(0, 3000);
  }
  return result;
}

}  // namespace

Result expect_status(Status status, Result result, const char* file, int line) {
  const bool holds = result.status == status;
  return report_unless(holds, std::string(to_string(status)), std::move(result), file, line);
}

Result expect_output(const std::string& out, Result result, const char* file, int line) {
  const bool holds = result.ok() && result.out == out;
  return report_unless(holds, "ok, with " + out, std::move(result), file, line);
}

Result expect_failure(Status status, const std::string& name, const std::string& in_message,
                      Result result, const char* file, int line) {
  const bool holds = result.status == status && result.error && result.error->name == name &&
                     result.error->message.find(in_message) != std::string::npos;
  return report_unless(holds, std::string(to_string(status)) + ", " + name + ": " + in_message,
                       std::move(result), file, line);
}

void expect_contains(const std::string& text, const std::string& part, const char* file, int line) {
  if (text.find(part) == std::string::npos) {
    ADD_FAILURE_AT(file, line) << "wanted " << part << "\nin " << text.substr(0, 3000);
  }
}

std::string error_from(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

std::string read_until(Operation& operation, const std::string& wanted) {
  std::string output;
  while (output.find(wanted) == std::string::npos &&
         operation.wait_for(Operation::Event::readable, 60s)) {
    const auto chunk = operation.read();
    if (!chunk) break;
    output += chunk->data;
  }
  expect_contains(output, wanted);
  return output;
}

void HostTest::SetUp() {
  before_ = list_resources();
}

void HostTest::TearDown() {
  host_.reset();
  scratch_.reset();
  // A thread stays in /proc for a moment after it has been joined, so wait for the count to fall.
  const auto threads = [](const std::vector<std::string>& all) {
    return std::ranges::count(all, "thread");
  };
  std::vector<std::string> after = list_resources();
  if (threads(after) > threads(before_)) {
    eventually([&] { return threads(after = list_resources()) <= threads(before_); });
  }
  std::vector<std::string> leaked;
  std::ranges::set_difference(after, before_, std::back_inserter(leaked));
  EXPECT_TRUE(leaked.empty()) << kLeftBehind << ::testing::PrintToString(leaked);
  // An engine's controllers may remove an object a moment after the request to delete it.
  EXPECT_TRUE(eventually([] { return engine_objects().empty(); }))
      << kLeftBehind << ::testing::PrintToString(engine_objects());
}

const Host& HostTest::configure(const std::string& config, const std::string& options, bool warm) {
  HostOptions all = chosen_backend();
  all.config = config;
  all.options = options;
  all.warm = warm;
  all.log = [this](LogLevel /*level*/, std::string_view message) {
    const std::scoped_lock lock(log_mutex_);
    log_.append(message) += '\n';
  };
  return host_.emplace(all);
}

void SessionTest::SetUp() {
  HostTest::SetUp();
  SKIP_WITHOUT("sessions");
}

std::string HostTest::log() {
  const std::scoped_lock lock(log_mutex_);
  return log_;
}

size_t HostTest::count_in_log(const std::string& text) {
  const std::string all = log();
  size_t count = 0;
  for (size_t at = 0; (at = all.find(text, at)) != std::string::npos; ++at) ++count;
  return count;
}

}  // namespace sandhost::testing
