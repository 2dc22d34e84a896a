// The user ids that sandboxes run as.
#pragma once

namespace sandhost::bundled::confinement {

// The user and group that code sees itself as, inside a user namespace.
inline constexpr unsigned kSandboxId = 1000;

// When the host is root, its sandboxes run as this id plus the host's pid. The sum owns no files,
// because it is above the ranges that distributions and container engines give out.
inline constexpr unsigned kUnprivilegedIdBase = 2'100'000'000;

// Root's sandboxes run as this id if the host's user namespace does not map the one above.
inline constexpr unsigned kNobodyId = 65534;

}  // namespace sandhost::bundled::confinement
