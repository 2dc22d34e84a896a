#include "policy/credential.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

#include "base/strings.hpp"
#include "policy/patterns.hpp"
#include "policy/target.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxSecretBytes = 16384;

}  // namespace

Credential::Scope Credential::Scope::parse(std::string text) {
  const bool is_secure = !text.starts_with("http://");
  if (!is_secure || text.starts_with("https://")) text.erase(0, text.find("//") + 2);
  const size_t slash = std::min(text.find('/'), text.size());
  // Its patterns are set aside while the rest is checked.
  std::string plain = text.substr(0, slash);
  std::ranges::replace(plain, '*', '_');
  try {
    const Destination checked = Destination::parse(plain, is_secure ? 443 : 80);
    const bool has_pattern = plain != text.substr(0, slash);
    const std::string host =
        has_pattern ? lower_case(text.substr(0, checked.host.size())) : checked.host;
    if (has_pattern && (std::ranges::count(host, '.') < 2 || host.rfind('*') > host.find('.')))
      throw BadTarget("only its first label can be a pattern, as in *.example.com");
    return {Glob(host, '.'), checked.port, is_secure,
            Glob(slash + 1 >= text.size() ? "**" : encode_path_pattern(text.substr(slash)), '/')};
  } catch (const BadTarget& fault) {
    throw std::invalid_argument(fault.what());
  }
}

std::string Credential::read() const {
  std::string secret(kMaxSecretBytes + 1, '\0');
  if (file.empty()) {
    const char* value =
        std::getenv(variable.c_str());  // NOLINT(concurrency-mt-unsafe): we never set any
    secret = value ? value : "";
  } else {
    secret.resize(
        std::ifstream(file, std::ios::binary).read(secret.data(), std::ssize(secret)).gcount());
  }
  secret.erase(secret.find_last_not_of(" \r\n") + 1);
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7F; };
  if (secret.empty() || secret.size() > kMaxSecretBytes ||
      std::ranges::any_of(secret, is_control)) {
    throw std::runtime_error(fmt::format("the credential {} needs one line of at most 16 KiB in {}",
                                         name, file.empty() ? "the variable " + variable : file));
  }
  return secret;
}

}  // namespace sandhost::detail
