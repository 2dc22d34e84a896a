#pragma once

#include "document/document.hpp"

namespace sandhost::detail {

// The policy for a backend that enforces it itself. `checked` is the document as the schema gave it
// back. This adds the defaults that differ from a gateway's, and the types that the schema lacks.
std::string native_policy(const Node& document, const std::string& checked);

}  // namespace sandhost::detail
