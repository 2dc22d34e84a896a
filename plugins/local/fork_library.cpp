// libsandhost-fork.so, which a template interpreter loads in order to become a fork server. See
// SANDHOST_EXTENSION_FORK in plugin.h.
#include <csetjmp>
#include <exception>

#include "common/confinement/protocol/messages.hpp"
#include "common/confinement/spawn/fork_server.hpp"

// Returns 0 in each confined fork of the interpreter. In the template itself, it returns 1 when the
// plugin closes its socket, and 2 after a failure.
extern "C" __attribute__((visibility("default"))) int sandhost_serve_forks() {
  std::jmp_buf interpreter;
  if (setjmp(interpreter) != 0) return 0;  // NOLINT(cert-err52-cpp)
  try {
    namespace confinement = sandhost::bundled::confinement;
    send_reply(confinement::kRequestFd, confinement::ReplyCode::ok);
    confinement::run_fork_server(&interpreter);
  } catch (const std::exception&) {
    return 2;
  }
  return 1;
}
