// The text forms of actions, results and quantities. The parsers throw Error.
#pragma once

#include <sandhost/host.hpp>

#include <span>

namespace sandhost {

// The longest JSON text that is parsed.
inline constexpr size_t kMaxJsonBytes = size_t{256} << 20;

// "30s", "1.5 min", "1m30s", or a bare number of seconds.
SANDHOST_API Duration parse_duration(std::string_view text);
// "512MiB", "512mb", "512Mi" (all the same), or a bare number of bytes.
SANDHOST_API uint64_t parse_size(std::string_view text);
// Returns `name` in lower case, or the built-in language that it is an alias for: "py" and
// "python3" give "python", "sh" and "shell" give "bash", and "js", "node" and "nodejs" give
// "javascript".
SANDHOST_API std::string canonical_language(std::string_view name);

SANDHOST_API Request parse_request(std::string_view json);
// The "id" of a request that may be otherwise bad, or nothing.
SANDHOST_API std::string find_request_id(std::string_view json);
// A request, or the action that its "action" key names. Wherever bytes are wanted,
// {"attachment": N} stands for attachments[N].
SANDHOST_API Action parse_action(std::string_view json,
                                 std::span<const std::string_view> attachments = {});

enum class Bytes : uint8_t { include, omit };
// One line. Invalid UTF-8 becomes U+FFFD. `omit` leaves out stdout, stderr and files' content.
SANDHOST_API std::string to_json(const Result& result, Bytes bytes = Bytes::include);
SANDHOST_API std::string to_json(const BackendReport& report);

// Invalid UTF-8 becomes U+FFFD.
SANDHOST_API std::string to_utf8(std::string bytes);
SANDHOST_API std::string encode_base64(std::string_view bytes);
SANDHOST_API std::string decode_base64(std::string_view text);
// By the name's extension; application/octet-stream if that is unknown.
SANDHOST_API std::string_view mime_type_of(std::string_view path);

}  // namespace sandhost
