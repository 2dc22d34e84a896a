// The fork server that makes sandboxes from namespaces. The helper and templates both run it.
#pragma once

#include <csetjmp>

namespace sandhost::bundled::confinement {

// Serves each SpawnRequest on kRequestFd until that socket closes. The process must have one
// thread, and must have replied there that it is ready.
//
// If `interpreter` is not null, each sandbox also gets a fork of this process, which jumps there
// once it is confined.
void run_fork_server(std::jmp_buf* interpreter);

}  // namespace sandhost::bundled::confinement
