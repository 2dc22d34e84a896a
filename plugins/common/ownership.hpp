// The labels on all that a plugin makes in an engine, and what `sandhost gc` reads from them.
#pragma once

#include <map>

#include "common/deadline.hpp"

namespace sandhost::bundled {

using Labels = std::map<std::string, std::string>;

// Its value is "sandbox", or "guest" on a copy of the guest, which hosts share.
inline constexpr const char* kKindLabel = "sandhost/kind";
inline constexpr const char* kIdLabel = "sandhost/id";

// `needed_for`: how long after it is made this process may need it, even though it is not running.
Labels sandbox_labels(std::string_view id, Clock::duration needed_for);

// Whether both sets of labels were made by one host, for one sandbox.
bool is_same_sandbox(const Labels& one, const Labels& other);

// False for whatever lacks a sandbox's labels, so that no engine's filter need be trusted.
// An owner on this machine is looked for. Of any other, it is known that what runs ends itself once
// its host is gone.
bool is_abandoned(const Labels& labels, bool is_running, std::chrono::seconds age);

}  // namespace sandhost::bundled
