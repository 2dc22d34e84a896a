// Checks a document against the subset of JSON Schema that sandhost/plugin.h describes.
#pragma once

#include <string>
#include <string_view>

#include "base/strings.hpp"
#include "document/document.hpp"
#include "document/faults.hpp"

namespace sandhost::detail {

// Checks `document` against `schema`, and returns the document as JSON. Each scalar is rewritten in
// place to its normal form: an absolute path, a count of bytes or milliseconds, `true` or `false`.
//
// The keywords that are enforced are $ref, type, format, enum, minimum, maximum, items, properties,
// additionalProperties and required. Any other keyword is ignored, because released plugins may
// have one in their schemas.
//
// The top-level keys in `skipped_keys` are accepted unchecked, and are left out of the JSON.
// A value that has a fault is discarded, and left out too. Throws a BadPlugin Error if the schema
// itself is malformed. A schema that is not JSON makes it throw as parse_json does.
std::string apply_schema(Node& document, std::string_view schema, Faults& faults,
                         const Strings& skipped_keys = {});

// Does the same, but throws a BadConfig Error with the document's faults, if it has any.
std::string apply_schema(Node& document, std::string_view schema);

}  // namespace sandhost::detail
