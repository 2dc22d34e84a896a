// Tests R's runs and cells.
#include "support/language_test.hpp"

namespace sandhost::testing {
namespace {

using RRuns = HostTest;
using RCells = LanguageTest;

void expect_plots(size_t count, const Result& result) {
  ASSERT_EQ(result.displays.size(), count) << to_json(result);
  for (const auto& display : result.displays)
    EXPECT_THAT(display.at("image/png"), ::testing::StartsWith("iVBORw0KGgo"));
}

TEST_F(RRuns, AScriptRunsAsUnderRscriptOrNamesThePackage) {
  SKIP_WITHOUT_SETTINGS("Rscript");
  const auto script = [&](const char* code) {
    return run(Request{.code = code,
                       .language = "r",
                       .input = "in\n",
                       .files = {{".Rprofile", "from_profile <- 2"}}});
  };
  if (!is_in_image("Rscript")) {
    expect_failure(Status::unavailable, "NotFound", "r-base-core", script("1"));
    return;
  }
  const Result result = expect_output("in 0 \n[1] 2\n", script(R"(
cat(readLines("stdin"), sys.nframe(), "\n"); from_profile
plot(1:3); hist(1:3); png("own.png"); plot(1); invisible(dev.off()))"));
  expect_plots(2, result);
  ASSERT_EQ(result.files.size(), 1U);
  EXPECT_EQ(result.files[0].path, "own.png");
  expect_failure(Status::error, "simpleError", "second",
                 script("try(stop('first')); stop('second')"));
  expect_failure(Status::error, "CompileError", "main.R:2:4: unexpected '*'", script("1\n1 +* 2"));
  EXPECT_EQ(script("quit(status = 3)").exit_code, 3);
}

TEST_F(RCells, StateLastsThroughErrorsAndInterrupts) {
  SKIP_UNLESS_IN_IMAGE("Rscript");
  SKIP_WITHOUT_SETTINGS("Rscript");
  const Session session = open("r");
  EXPECT_EQ(shown(expect_output("[1] 41\n", session.run("n <- 41; n; c(n + 1, nchar('é'))"))),
            "[1] 42  1");
  const Result failed = expect_failure(Status::error, "simpleError", "bad",
                                       session.run("f <- function() {\n  stop('bad')\n}\nf()"));
  expect_contains(traceback(failed), "cell-2:2");
  expect_failure(Status::error, "CompileError", "unexpected", session.run("n <- 0; 1 +* 2"));
  expect_contains(expect_output("", session.run("x <- as.integer('a')")).err, "NAs introduced");
  EXPECT_EQ(session.run("closeAllConnections(); quit(status = 3); n <- 0").exit_code, 3);
  for (const char* wait : {"repeat {}", "Sys.sleep(600)"})
    expect_interruptible(session, std::string("cat('up\\n'); ") + wait + "; n <- 0");
  expect_interruptible(session, "system('echo up; sleep 600'); n <- 0");
  for (const char* input : {"first", "b", ""}) {
    expect_output(input, session.run(Request{.code = "cat(readLines('stdin', warn = FALSE))",
                                             .input = input}));
  }
  const Result plotted = expect_output("41", session.run("plot(1:3); lines(1:3); cat(n)"));
  expect_plots(1, plotted);
  EXPECT_TRUE(plotted.files.empty());
}

TEST_F(RCells, ACellsEnvironmentTakesEffectAndEndsWithIt) {
  SKIP_UNLESS_IN_IMAGE("Rscript");
  SKIP_WITHOUT_SETTINGS("Rscript");
  const Session session = open("r");
  session.write_file("library/empty", "");
  const std::string probe = R"(cat(format(.POSIXct(0), "%H"), l10n_info()[["UTF-8"]],
    path.expand("~") == "/else", normalizePath("library") %in% .libPaths()))";
  const Dictionary env{{"TZ", "JST-9"},
                       {"LC_ALL", "C"},
                       {"HOME", "/else"},
                       {"R_LIBS", "library"},
                       {"R_ENABLE_JIT", "0"}};
  expect_output("00 TRUE FALSE FALSE", session.run(probe));
  expect_contains(
      warned(expect_output("09 FALSE TRUE TRUE", session.run(Request{.code = probe, .env = env}))),
      "R_ENABLE_JIT");
  expect_output("00 TRUE FALSE FALSE", session.run(probe));
}

TEST_F(RCells, SlowSleepAndForksKeepTheState) {
  SKIP_UNLESS_IN_IMAGE("Rscript");
  SKIP_WITHOUT_SETTINGS("Rscript");
  const Session session = open("r");
  expect_status(Status::ok, session.run(R"(
library(tools); options(digits = 3); Sys.setenv(OWN = "own"); dir.create("sub"); setwd("sub")
counter <- local({ n <- 0; function() n <<- n + 1 }); same <- counter; counter()
model <- lm(mpg ~ wt, mtcars); large <- as.numeric(1:1e5) + 0; log <- file("log", "w")
setClass("Box", representation(side = "numeric")); setMethod("length", "Box", function(x) x@side)
box <- new("Box", side = 4); set.seed(1))"));
  session.sleep();
  const Result woken = expect_output("3 5e+09 23.3 4 Word own sub 0.266", session.run(R"(
counter()
cat(same(), sum(large), predict(model)[1], length(box), toTitleCase("word"), Sys.getenv("OWN"),
    basename(getwd()), runif(1)))"));
  EXPECT_THAT(losses(woken), ::testing::ElementsAre(::testing::HasSubstr("'log'")));

  const auto forks = session.fork(2);
  const auto draw = [](const Session& fork) {
    return expect_status(Status::ok, fork.run("cat(counter(), sample(1e9, 2))")).out;
  };
  const std::string first = draw(forks.at(0));
  EXPECT_THAT(first, ::testing::StartsWith("4 "));
  EXPECT_NE(first, draw(forks.at(1)));
}

}  // namespace
}  // namespace sandhost::testing
