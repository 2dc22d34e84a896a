// usage: PROGRAM [--config FILE] [--backend NAME] [--witness PROGRAM] [--sandbox-process TEXT]
//                [GoogleTest's flags]
#include "support/fixture.hpp"

// Exported, so that another program can load the tests and run them in its own process.
extern "C" [[gnu::visibility("default")]] int run_tests(int argc, char** argv) {
  namespace own = sandhost::testing;
  ::testing::InitGoogleTest(&argc, argv);
  const std::map<std::string, std::string*> flags{
      {"--config", &own::chosen_backend().config_file},
      {"--backend", &own::chosen_backend().backend},
      {"--witness", &own::sandbox_lookup().witness},
      {"--sandbox-process", &own::sandbox_lookup().sandbox_process}};
  for (int i = 1; i < argc; i += 2) {
    if (i + 1 == argc || !flags.contains(argv[i])) return 2;
    *flags.at(argv[i]) = argv[i + 1];
  }
  const own::TestProcess process;
  return RUN_ALL_TESTS();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the runtime prints it, and the test fails
int main(int argc, char** argv) {
  return run_tests(argc, argv);
}
