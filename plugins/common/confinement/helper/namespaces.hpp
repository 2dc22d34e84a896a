// Makes the helper's user namespace, and finds out whether sandboxes can nest theirs inside it.
#pragma once

#include <sys/types.h>

namespace sandhost::bundled::confinement {

// Forks a child into new namespaces, given as CLONE_NEW* flags, and returns as fork does. Throws
// NamespacesDenied if the machine forbids them, and otherwise std::system_error.
pid_t fork_into_namespaces(int namespaces);

// Maps each of this process's users and groups to itself in the user namespace of `child`, so that
// root keeps its power over the host's files there. Throws NamespacesDenied.
void map_every_user(pid_t child);

// Throws NamespacesDenied unless a child gets capabilities in a nested user namespace. Some
// machines let root make namespaces, but not the user that root turns into.
void require_nesting();

}  // namespace sandhost::bundled::confinement
