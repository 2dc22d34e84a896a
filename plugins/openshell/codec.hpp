// Converts between JSON and the protobuf wire format, following the tables in messages/.
//
// In a table, a message is {FIELD: [NUMBER, TYPE]}, and an enum is {WORD: NUMBER}. A TYPE is
// string, int, bool, double or the name of another entry. A leading `*` makes it a list, and `%` a
// map. A leading `>` marks a field that is only sent, and is skipped when a gateway echoes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/json.hpp"

namespace sandhost::bundled::openshell {

// The two incompatible versions of the gateway's API.
enum class GatewayProtocol : uint8_t { v0_0, v0_1 };

// Returns the version as the option `protocol` spells it.
const char* name_of(GatewayProtocol protocol);

// Encodes `message` as a `type`. Throws Error(SANDHOST_REFUSED) for a key that the protocol lacks.
std::string encode(GatewayProtocol protocol, const std::string& type, const Json& message);

// Decodes `bytes` as a `type`, and skips the fields that the tables lack. Throws Error if the bytes
// do not fit the table.
Json decode(GatewayProtocol protocol, const std::string& type, std::string_view bytes);

// Returns a JSON object in the shape of a google.protobuf.Struct, which encode() can take. Each
// value keeps its JSON type.
Json as_struct(const Json& object);

}  // namespace sandhost::bundled::openshell
