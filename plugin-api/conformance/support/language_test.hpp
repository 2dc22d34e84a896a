// A fixture for the cases on one language's cells.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "support/fixture.hpp"

namespace sandhost::testing {

class LanguageTest : public SessionTest {
 protected:
  // Opens a session on a new host, which saves into the test's own store.
  Session open(const std::string& language) {
    return configure("{sessions: {store: '" + (scratch().path() / "store").string() + "'}}")
        .open_session({.language = language});
  }

  // Returns the text of the result's only display. If there is none, returns the whole result as
  // JSON, so that the failed comparison shows it.
  static std::string shown(const Result& result) {
    const bool has_text = result.displays.size() == 1 && result.displays[0].contains("text/plain");
    return has_text ? result.displays[0].at("text/plain") : to_json(result);
  }

  static std::string warned(const Result& result) {
    return ::testing::PrintToString(result.warnings);
  }

  // Returns the warnings, apart from the one that the working folder has moved.
  static std::vector<std::string> losses(Result result) {
    std::erase_if(result.warnings, [](const std::string& warning) {
      return warning.starts_with("the working folder is now");
    });
    return std::move(result.warnings);
  }

  static std::string traceback(const Result& result) {
    return result.error.value_or(Failure()).traceback;
  }

  // Cancels a cell once it has printed "up". It must print no more, and keep the session's state.
  static void expect_interruptible(const Session& session, const std::string& code) {
    Operation operation = session.start(Request{.code = code}, {.output = true});
    read_until(operation, "up");
    operation.cancel();
    const Result result = expect_status(Status::cancelled, operation.wait());
    EXPECT_EQ(result.out, "up\n") << code;
    EXPECT_FALSE(result.state_lost) << code;
  }
};

}  // namespace sandhost::testing
