#include "proxy/scrubber.hpp"

#include <algorithm>
#include <cstring>

namespace sandhost::detail {

void Scrubber::scrub(std::string& text) const {
  for (const std::string& secret : secrets_) {
    for (char* at = text.data();
         (at = static_cast<char*>(
              ::memmem(at, text.data() + text.size() - at, secret.data(), secret.size())));) {
      at = std::fill_n(at, secret.size(), '*');
    }
  }
}

std::string Scrubber::pass(std::string_view piece, bool is_last) {
  std::string text = std::move(held_.append(piece));
  scrub(text);
  size_t kept = 0;
  for (const std::string& secret : secrets_) {
    for (size_t length = std::min(secret.size() - 1, text.size()); length > kept && !is_last;
         --length) {
      if (text.ends_with(std::string_view(secret).substr(0, length))) kept = length;
    }
  }
  held_ = text.substr(text.size() - kept);
  text.resize(text.size() - kept);
  return text;
}

}  // namespace sandhost::detail
