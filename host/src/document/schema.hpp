// Checks a document against the subset of JSON Schema that sandhost/plugin.h describes.
#pragma once

#include <string>
#include <string_view>

#include "base/strings.hpp"
#include "document/document.hpp"

namespace sandhost::detail {

// Checks `document` against `schema`, and returns the document as JSON. Each scalar is rewritten in
// place to its normal form: an absolute path, a count of bytes or milliseconds, `true` or `false`.
//
// The keywords that are enforced are $ref, type, format, enum, minimum, maximum, items, properties,
// additionalProperties and required. Any other keyword is ignored, because released plugins may
// have one in their schemas.
//
// The top-level keys in `skipped_keys` are accepted unchecked, and are left out of the JSON.
// Throws a BadConfig Error at the document's first fault, or a BadPlugin Error if the schema
// itself is malformed. A schema that is not JSON makes it throw as parse_json does.
std::string apply_schema(Node& document, std::string_view schema, const Strings& skipped_keys = {});

}  // namespace sandhost::detail
