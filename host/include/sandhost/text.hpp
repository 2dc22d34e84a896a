// The text forms of actions, results and quantities.
//
// Any thread may call these functions. Each parser throws Error, with ErrorCode::bad_request, if
// its text is not valid.
#pragma once

#include <sandhost/export.h>
#include <sandhost/host.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace sandhost {

// The parsers refuse JSON text that is longer than this.
inline constexpr size_t kMaxJsonBytes = size_t{256} << 20;

// Parses a duration such as "30s", "1.5 min" or "1m30s". A bare number is in seconds.
SANDHOST_API Duration parse_duration(std::string_view text);
// Parses a size such as "512MiB", "512mb" or "512Mi", which are all equal. A bare number is in
// bytes.
SANDHOST_API uint64_t parse_size(std::string_view text);
// Returns `name` in lower case, or the built-in language that it is an alias for: "py" and
// "python3" give "python", "sh" and "shell" give "bash", and "js", "node" and "nodejs" give
// "javascript".
SANDHOST_API std::string canonical_language(std::string_view name);

// Parses a request from the JSON that docs/requests.md describes.
SANDHOST_API Request parse_request(std::string_view json);
// Returns the "id" of a request that may be invalid in other ways, so that its rejection can carry
// the id. Returns an empty string, and does not throw, if there is none.
SANDHOST_API std::string find_request_id(std::string_view json);
// Parses the action that the "action" key names, or a request if there is no such key. Wherever
// bytes are wanted, {"attachment": N} stands for a copy of attachments[N].
SANDHOST_API Action parse_action(std::string_view json,
                                 std::span<const std::string_view> attachments = {});
// Parses a client from a JSON object whose keys are the members of Client.
SANDHOST_API Client parse_client(std::string_view json);

// Says whether a result's JSON has its stdout, its stderr and the content of its files.
enum class Bytes : uint8_t { include, omit };
// These return one line of JSON. Invalid UTF-8 becomes U+FFFD.
SANDHOST_API std::string to_json(const Result& result, Bytes bytes = Bytes::include);
SANDHOST_API std::string to_json(const BackendReport& report);
SANDHOST_API std::string to_json(const Load& load);
SANDHOST_API std::string to_json(const Failure& failure);
// A chunk becomes {"stdout": TEXT} or {"stderr": TEXT}. Ask for Streaming::whole_characters, or a
// character that two chunks share is lost.
SANDHOST_API std::string to_json(const Chunk& chunk);

// Returns a JSON description of every action, result and error, for generating bindings:
//
//   actions  Maps each action's name to its `fields`, and to whether it is `in_process`.
//   records  Maps the name of each other struct, "result" among them, to its `fields`. A record
//            comes after the records that it refers to.
//   enums    Maps each enum's name to the names of its values.
//   errors   Maps each error's name to its row of kErrorTable.
//
// A field has a `name` and a `type`: text, identifier, path, bytes, bool, integer, number, size,
// duration, dictionary, display, error_code, enum or record. For the last two, `of` names which.
// The keys `list`, `optional`, and the flags of Field, appear only where they are true.
SANDHOST_API std::string describe_api();

// Returns `bytes` with each invalid UTF-8 sequence replaced by U+FFFD.
SANDHOST_API std::string to_utf8(std::string bytes);
// Encodes bytes in standard base64, with padding.
SANDHOST_API std::string encode_base64(std::string_view bytes);
// Decodes standard base64. Padding is optional, and line breaks are skipped.
SANDHOST_API std::string decode_base64(std::string_view text);
// Returns the MIME type for a path's extension, or application/octet-stream if the extension is
// unknown. The text is static.
SANDHOST_API std::string_view mime_type_of(std::string_view path);

}  // namespace sandhost
