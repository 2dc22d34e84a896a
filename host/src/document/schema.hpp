// Checks a document against the subset of JSON Schema that sandhost/plugin.h describes.
#pragma once

#include "document/document.hpp"

namespace sandhost::detail {

// Throws at the first fault. Otherwise rewrites each scalar in its plain form (an absolute path, a
// count of bytes or milliseconds, true or false), and returns the document as JSON.
// `also_valid` are top-level keys that someone else checks.
std::string apply_schema(Node& document, std::string_view schema, const Strings& also_valid = {});

}  // namespace sandhost::detail
