// Protocol buffers, to and from JSON, by the tables in messages/.
//
// A message there is {FIELD: [NUMBER, TYPE]}, and an enum is {WORD: NUMBER}. A type is string, int,
// bool, double or another entry's name, after `*` for a list or `%` for a map.
#pragma once

#include "common/json.hpp"

namespace sandhost::bundled::openshell {

enum class Protocol : uint8_t { v0_0, v0_1 };

const char* name_of(Protocol protocol);
// Throws Error(SANDHOST_REFUSED) for a key that this protocol lacks.
std::string encode(Protocol protocol, const std::string& type, const Json& message);
// Skips the fields that the tables lack. Throws Error if one that they have is of another type.
Json decode(Protocol protocol, const std::string& type, std::string_view bytes);
// A JSON object, in the shape of a google.protobuf.Struct.
Json as_struct(const Json& object);

}  // namespace sandhost::bundled::openshell
