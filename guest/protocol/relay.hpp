// Carries a resumable stream in commands, for SANDHOST_EXTENSION_EXEC.
//
// Each command resumes the stream for a moment, as resumption.hpp describes. Its request and its
// reply both say where in the stream their bytes belong, so a command that is lost, late or run
// twice changes nothing. A checksum exposes a file or an output that has been cut.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/codec.hpp"
#include "protocol/resumption.hpp"
#include "tree/hasher.hpp"

namespace sandhost::protocol {

// The argument of --relay is a request in base64, or this character and the path of a file that
// holds the request as it is.
inline constexpr char kRelayFileMark = '@';
// The command prints its reply in base64, between these two marks.
inline constexpr std::string_view kRelayReplyStart = "[sandhost:";
inline constexpr std::string_view kRelayReplyEnd = ":sandhost]";

struct RelayRequest {
  // The reply's bytes begin at `resume.received`. A count that the guest has not reached ends it.
  ResumeRequest resume;
  // How long the command may wait for the guest to say something.
  uint32_t wait_ms = 0;
  uint32_t max_reply_bytes = 0;
  // A piece of the host's stream, and where it begins.
  uint64_t position = 0;
  std::string bytes{};
  static void fields(auto& self, auto& io) {
    io(self.resume, self.wait_ms, self.max_reply_bytes, self.position, self.bytes);
  }
};

struct RelayReply {
  // This repeats the request's number, so that no other command's output is taken for the reply.
  uint64_t attempt = 0;
  // The count here is from before the request's bytes.
  ResumeReply resume{};
  std::string bytes{};
  static void fields(auto& self, auto& io) { io(self.attempt, self.resume, self.bytes); }
};

// Returns an encoded message with its checksum before it.
inline std::string add_checksum(const std::string& message) {
  return encode(tree::Hasher::of(message)) + message;
}

// Returns the message in the result of add_checksum(), or nothing if that has been damaged.
inline std::optional<std::string_view> strip_checksum(std::string_view bytes) {
  constexpr size_t kChecksumBytes = sizeof(uint64_t);
  if (bytes.size() < kChecksumBytes) return std::nullopt;
  const std::string_view message = bytes.substr(kChecksumBytes);
  if (decode<uint64_t>(bytes) != tree::Hasher::of(message)) return std::nullopt;
  return message;
}

}  // namespace sandhost::protocol
