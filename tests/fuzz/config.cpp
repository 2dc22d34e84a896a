// Checks that any text is either a config or has faults, and that what `config show` prints of a
// config holds no variable's value.
#include <sys/mman.h>

#include <cstdlib>

#include "config/explain.hpp"
#include "config/mistakes.hpp"
#include "config/show.hpp"
#include "fuzzing.hpp"
#include "posix/fd.hpp"

namespace sandhost::detail {

void try_input(std::string_view input) {
  const std::string value = "the-value-of-a-variable";
  ::setenv("SET", value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
  const Fd file(::memfd_create("config", MFD_CLOEXEC));
  write_all(file.get(), input, "write");
  // The policy that is given keeps the input from naming any other file to open.
  const HostOptions options{.config_file = "/proc/self/fd/" + std::to_string(file.get()),
                            .config = "backends: {local: {}}",
                            .policy = SANDHOST_SAMPLE_POLICY};
  Faults faults;
  faults.attempt([&] {
    const ConfigSources sources = ConfigSources::read(options, faults);
    const Config config = Config::read(sources, faults);
    const bool is_valid = faults.messages().empty();
    find_mistakes(sources.root, config, faults);
    if (!is_valid) return;
    const std::string shown = render_config(sources, config);
    check_invariant(contains(input, value) || !contains(shown, value), "no value is shown");
    check_invariant(!explain_request(sources.root, config, {}).settings.empty(), "it is explained");
  });
}

}  // namespace sandhost::detail
