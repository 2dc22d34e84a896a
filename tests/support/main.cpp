// usage: PROGRAM [--config FILE] [--backend NAME] [GoogleTest's flags]
#include "support/fixture.hpp"

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  sandhost::HostOptions& options = sandhost::testing::chosen_backend();
  for (int i = 1; i < argc; i += 2) {
    const std::string flag = argv[i];
    if (i + 1 == argc || (flag != "--config" && flag != "--backend")) return 2;
    (flag == "--config" ? options.config_file : options.backend) = argv[i + 1];
  }
  const sandhost::testing::TestProcess process;
  return RUN_ALL_TESTS();
}
