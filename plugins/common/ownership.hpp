// The labels on everything that a plugin makes in an engine, and how `sandhost gc` judges them.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>

#include "common/deadline.hpp"

namespace sandhost::bundled {

using Labels = std::map<std::string, std::string>;

// The value of this label is "sandbox", or "guest" on a copy of the guest that hosts share.
inline constexpr const char* kKindLabel = "sandhost/kind";
// The value of this label is the sandbox's id.
inline constexpr const char* kIdLabel = "sandhost/id";

// Returns the labels for an object of the sandbox `id`, which name this process as its owner.
// `needed_for` is how long after its creation the owner may need the object while it is not
// running.
Labels sandbox_labels(std::string_view id, Clock::duration needed_for);

// Returns whether both sets of labels were made by one host, for one sandbox.
bool is_same_sandbox(const Labels& one, const Labels& other);

// Returns whether an object with these labels may be removed. An object that lacks a sandbox's
// labels never may, so no engine's filter has to be trusted.
//
// If the owner ran on this machine, the object is abandoned once that process has ended. Otherwise
// it is abandoned once it has stopped running and is older than its `needed_for`. That is enough,
// because a guest ends itself when its host has gone.
bool is_abandoned(const Labels& labels, bool is_running, std::chrono::seconds age);

}  // namespace sandhost::bundled
