// Makes sandboxes in namespaces. The helper and templates run this same code.
#pragma once

#include <csetjmp>

namespace sandhost::bundled::local {

// Carries out orders until their socket closes. The process must have one thread.
//
// With `interpreter`, each sandbox also gets a fork of this process, which jumps there once it is
// confined.
void serve_orders(std::jmp_buf* interpreter);

// Makes this process the one user of the user namespace that it has just entered.
void map_own_user(unsigned outer_uid, unsigned outer_gid);

}  // namespace sandhost::bundled::local
