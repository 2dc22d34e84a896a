// Says what a config does with one request, for `sandhost config explain`.
#pragma once

#include <sandhost/config.hpp>

#include "config/config.hpp"

namespace sandhost::detail {

// `config` must have been made from `root`. Throws Error if the question names a language or a
// client that the config does not have.
ConfigExplanation explain_request(const Node& root, const Config& config,
                                  const ConfigQuestion& question);

}  // namespace sandhost::detail
