// The entry point of the test programs that run against a backend.
//
// usage: PROGRAM [--config FILE] [--backend NAME] [--witness PROGRAM] [--sandbox-process TEXT]
//                [GoogleTest's flags]
#include "support/fixture.hpp"

// This function is exported so that another program can load the tests and run them in its own
// process.
extern "C" [[gnu::visibility("default")]] int run_tests(int argc, char** argv) {
  namespace kit = sandhost::testing;
  ::testing::InitGoogleTest(&argc, argv);
  const std::map<std::string, std::string*> flags{
      {"--config", &kit::chosen_backend().config_file},
      {"--backend", &kit::chosen_backend().backend},
      {"--witness", &kit::sandbox_lookup().witness},
      {"--sandbox-process", &kit::sandbox_lookup().sandbox_process}};
  for (int i = 1; i < argc; i += 2) {
    if (i + 1 == argc || !flags.contains(argv[i])) return 2;
    *flags.at(argv[i]) = argv[i + 1];
  }
  const kit::TestProcess process;
  return RUN_ALL_TESTS();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the runtime prints an exception, and the test fails.
int main(int argc, char** argv) {
  return run_tests(argc, argv);
}
