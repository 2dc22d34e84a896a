// Reads and writes HTTP/1.1 messages. Boost.Beast does the parsing, and only http_message.cpp
// includes it, which keeps the build short.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sandhost::detail {

// Thrown for a message that is malformed or cut short, or whose framing is ambiguous.
struct BadMessage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The first line and the header fields of a request or a response.
struct HttpHead {
  // Returns the value of the first field called `name`, or an empty string. Here and in `remove`,
  // `name` must be in lower case, and matches a field in any case.
  std::string field(std::string_view name) const;
  // Removes every field called `name`.
  void remove(std::string_view name);
  // Returns the head as HTTP/1.1. The framing fields are generated from the members below and never
  // copied, so the receiver cannot disagree with the proxy on where the message ends.
  std::string text() const;

  // A request has a method and a target.
  std::string method;
  std::string target;
  // A response has a status and a reason.
  unsigned status = 0;
  std::string reason;
  // The end-to-end fields, in order. HttpReader leaves out the framing and hop-by-hop fields.
  std::vector<std::pair<std::string, std::string>> fields;

  bool is_http_1_0 = false;
  bool keeps_alive = true;
  // Whether the message asks for, or agrees to, an upgrade to WebSocket.
  bool is_websocket = false;
  bool is_chunked = false;
  // The Content-Length, if there is one.
  std::optional<uint64_t> length;
};

// Parses one message as its bytes arrive. It does no I/O and keeps none of the body.
class HttpReader {
 public:
  // A response to HEAD or CONNECT has no body, whatever its fields say.
  enum class MessageKind : uint8_t { request, response, response_without_body };

  explicit HttpReader(MessageKind kind);
  HttpReader(const HttpReader&) = delete;
  HttpReader& operator=(const HttpReader&) = delete;
  ~HttpReader();

  // Parses the head or one piece of the body from the front of `bytes`, and returns how many bytes
  // it used. Zero means that it needs more. Sets `piece` to the body's data among those bytes, if
  // any. Throws BadMessage.
  size_t put(std::string_view bytes, std::string_view& piece);
  // Reports the end of the stream. Throws BadMessage unless the message may end here.
  void put_end();
  // Returns whether the whole head has been parsed.
  bool has_head() const;
  // Returns whether the whole message has been parsed.
  bool is_done() const;
  // Returns the head, which the reader owns. It is complete once has_head() is true.
  HttpHead& head();

  // The part that depends on Beast. It is public only so that http_message.cpp can derive from it.
  class ParserBase;

 private:
  std::unique_ptr<ParserBase> parser_;
};

}  // namespace sandhost::detail
