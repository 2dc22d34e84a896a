// The public forms of the base64 functions in libs/text.
#include "text/base64.hpp"

#include <sandhost/text.hpp>

#include <utility>

namespace sandhost {

std::string encode_base64(std::string_view bytes) {
  return text::encode_base64(bytes);
}

std::string decode_base64(std::string_view text) {
  auto bytes = sandhost::text::decode_base64(text);
  if (!bytes) throw Error(ErrorCode::bad_request, "this is not valid base64");
  return std::move(*bytes);
}

}  // namespace sandhost
