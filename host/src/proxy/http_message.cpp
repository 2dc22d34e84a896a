#include "proxy/http_message.hpp"

#include <fmt/core.h>

#include <boost/beast/http/basic_parser.hpp>

#include <algorithm>

#include "base/strings.hpp"

namespace sandhost::detail {

namespace http = boost::beast::http;
using boost::beast::error_code;
using BeastText = boost::beast::string_view;

namespace {

constexpr uint32_t kMaxHeadBytes = 65536;

void require_of_message(bool holds, const char* otherwise) {
  if (!holds) throw BadMessage(otherwise);
}

}  // namespace

// Beast has one parser type for requests and another for responses. This base hides which is used.
class HttpReader::ParserBase {
 public:
  virtual ~ParserBase() = default;
  virtual size_t feed(std::string_view bytes, error_code& error) = 0;
  virtual void feed_end(error_code& error) = 0;
  virtual bool is_over() const = 0;

  HttpHead head;
  bool has_head = false;
  std::string_view piece;
};

namespace {

template <bool kIsRequest>
class BeastParser : public HttpReader::ParserBase, http::basic_parser<kIsRequest> {
 public:
  explicit BeastParser(bool has_body) {
    this->header_limit(kMaxHeadBytes);
    this->body_limit(UINT64_MAX);
    this->skip(!has_body);
  }

  size_t feed(std::string_view bytes, error_code& error) override {
    const size_t used = this->put(boost::asio::buffer(bytes.data(), bytes.size()), error);
    if (!has_head && !error && this->is_header_done()) finish_head();
    return used;
  }
  void feed_end(error_code& error) override {
    require_of_message(has_head, "the connection ended");
    this->put_eof(error);
  }
  bool is_over() const override { return this->is_done(); }

 private:
  size_t count(std::string_view name) const {
    return std::ranges::count_if(head.fields,
                                 [&](const auto& each) { return lower_case(each.first) == name; });
  }

  // Refuses framing that two parsers could read differently, which is how requests are smuggled,
  // and moves the framing and hop-by-hop fields out of `head.fields`.
  void finish_head() {
    const size_t encodings = count("transfer-encoding");
    require_of_message(encodings + count("content-length") <= 1,
                       "it has more than one Content-Length or Transfer-Encoding");
    require_of_message(
        encodings == 0 ||
            (lower_case(head.field("transfer-encoding")) == "chunked" && !head.is_http_1_0),
        "its Transfer-Encoding is not just `chunked`");
    require_of_message(
        head.field("content-length").find_first_not_of("0123456789") == std::string::npos,
        "its Content-Length is not one number");
    require_of_message(count("host") <= 1, "it has more than one Host");
    head.is_chunked = encodings == 1;
    if (const auto length = this->content_length()) head.length = *length;
    head.keeps_alive = this->keep_alive();
    head.is_websocket = this->upgrade() && lower_case(head.field("upgrade")) == "websocket";
    for (const char* name :
         {"connection", "content-length", "keep-alive", "proxy-authorization", "proxy-connection",
          "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}) {
      head.remove(name);
    }
    has_head = true;
  }

  void on_request_impl(http::verb /*known*/, BeastText method, BeastText target, int version,
                       error_code& /*error*/) override {
    head = {.method = method, .target = target, .is_http_1_0 = version < 11};
  }
  void on_response_impl(int status, BeastText reason, int version, error_code& /*error*/) override {
    head = {.status = static_cast<unsigned>(status), .reason = reason, .is_http_1_0 = version < 11};
  }
  // A field that comes after the head is a trailer, and is dropped.
  void on_field_impl(http::field /*known*/, BeastText name, BeastText value,
                     error_code& /*error*/) override {
    if (!has_head) head.fields.emplace_back(name, value);
  }
  size_t on_body_impl(BeastText body, error_code& /*error*/) override {
    return (piece = body).size();
  }
  size_t on_chunk_body_impl(uint64_t /*left*/, BeastText body, error_code& /*error*/) override {
    return (piece = body).size();
  }
  void on_header_impl(error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/,
                         error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, BeastText /*extensions*/,
                            error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}
};

}  // namespace

std::string HttpHead::field(std::string_view name) const {
  const auto found = std::ranges::find_if(
      fields, [&](const auto& each) { return lower_case(each.first) == name; });
  return found == fields.end() ? "" : found->second;
}

void HttpHead::remove(std::string_view name) {
  std::erase_if(fields, [&](const auto& each) { return lower_case(each.first) == name; });
}

std::string HttpHead::text() const {
  std::string text = method.empty() ? fmt::format("HTTP/1.1 {:03} {}\r\n", status, reason)
                                    : fmt::format("{} {} HTTP/1.1\r\n", method, target);
  for (const auto& [name, value] : fields)
    text.append(name).append(": ").append(value).append("\r\n");
  if (is_chunked) text += "Transfer-Encoding: chunked\r\n";
  if (length) text += fmt::format("Content-Length: {}\r\n", *length);
  if (is_websocket) return text + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
  return text + (keeps_alive ? "\r\n" : "Connection: close\r\n\r\n");
}

HttpReader::HttpReader(MessageKind kind) {
  if (kind == MessageKind::request) {
    parser_ = std::make_unique<BeastParser<true>>(true);
  } else {
    parser_ = std::make_unique<BeastParser<false>>(kind == MessageKind::response);
  }
}

HttpReader::~HttpReader() = default;

size_t HttpReader::put(std::string_view bytes, std::string_view& piece) {
  error_code error;
  parser_->piece = {};
  const size_t used = bytes.empty() ? 0 : parser_->feed(bytes, error);
  if (error && error != http::error::need_more) throw BadMessage(error.message());
  require_of_message(used > 0 || bytes.size() <= kMaxHeadBytes, "a line is too long");
  piece = parser_->piece;
  return used;
}

void HttpReader::put_end() {
  error_code error;
  parser_->feed_end(error);
  require_of_message(!error, "the connection ended in the middle of a message");
}

bool HttpReader::has_head() const {
  return parser_->has_head;
}

bool HttpReader::is_done() const {
  return parser_->is_over();
}

HttpHead& HttpReader::head() {
  return parser_->head;
}

}  // namespace sandhost::detail
