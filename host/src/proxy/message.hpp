// HTTP/1.1 messages. Only message.cpp compiles Beast's parser.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace sandhost::detail {

struct BadMessage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Head {
  // Empty if there is none. Names are compared in lower case.
  std::string field(std::string_view name) const;
  void remove(std::string_view name);
  // With framing of our own, so that no two readers can disagree on where it ends.
  std::string text() const;

  // A request has the first two, and a response the next two.
  std::string method;
  std::string target;
  unsigned status = 0;
  std::string reason;
  // Without those that are only for one hop.
  std::vector<std::pair<std::string, std::string>> fields;

  bool is_old = false;  // HTTP/1.0
  bool keeps_alive = true;
  bool is_websocket = false;
  bool is_chunked = false;
  std::optional<uint64_t> length;
};

// Reads one message. It throws BadMessage, for ambiguous framing too.
class MessageReader {
 public:
  enum class Kind : uint8_t { request, response, response_without_body };
  explicit MessageReader(Kind kind);
  MessageReader(const MessageReader&) = delete;
  MessageReader& operator=(const MessageReader&) = delete;
  ~MessageReader();

  // Returns how much it used: the head, or one piece of the body, to which it sets `piece`.
  size_t put(std::string_view bytes, std::string_view& piece);
  void put_end();
  bool has_head() const;
  bool is_done() const;
  Head& head();

  class Parser;

 private:
  std::unique_ptr<Parser> parser_;
};

}  // namespace sandhost::detail
