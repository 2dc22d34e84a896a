#include "policy/credential.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <stdexcept>
#include <utility>

#include "base/strings.hpp"
#include "base/thread_check.hpp"
#include "policy/patterns.hpp"
#include "posix/fd.hpp"
#include "posix/process.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxSecretBytes = 16384;

bool covers(const Credential::Scope& scope, const Destination& destination) {
  return scope.port == destination.port && scope.host.matches(destination.host);
}

// Returns the start of the file, which is empty if it cannot be read, or nothing at the deadline.
std::optional<std::string> read_secret_file(const std::string& file,
                                            std::chrono::steady_clock::time_point deadline) {
  assert_not_on_loop();
  // Without O_NONBLOCK, opening a FIFO would wait for a writer with no deadline.
  const Fd opened(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  std::string bytes;
  while (opened && bytes.size() <= kMaxSecretBytes) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return std::nullopt;
    pollfd readable{opened.get(), POLLIN, 0};
    if (::poll(&readable, 1, static_cast<int>(left.count())) <= 0) continue;
    std::array<char, kMaxSecretBytes + 1> piece;
    const ssize_t count = ::read(opened.get(), piece.data(), piece.size() - bytes.size());
    if (count == 0) break;
    if (count < 0 && errno != EAGAIN && errno != EINTR) return "";
    if (count > 0) bytes.append(piece.data(), static_cast<size_t>(count));
  }
  return bytes;
}

}  // namespace

Credential::Scope Credential::Scope::parse(std::string text) {
  const bool is_secure = !text.starts_with("http://");
  if (!is_secure || text.starts_with("https://")) text.erase(0, text.find("//") + 2);
  const size_t slash = std::min(text.find('/'), text.size());
  // Each `*` is replaced by a character that a host may have, so that the rest can be checked.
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

bool Credential::is_for_server(const Destination& destination) const {
  return std::ranges::any_of(scopes,
                             [&](const Scope& scope) { return covers(scope, destination); });
}

bool Credential::is_for_request(const Destination& destination, bool is_secure,
                                std::string_view path) const {
  return std::ranges::any_of(scopes, [&](const Scope& scope) {
    return covers(scope, destination) && scope.is_secure == is_secure && scope.path.matches(path);
  });
}

std::string Credential::read(std::chrono::steady_clock::time_point deadline) const {
  std::optional<std::string> found =
      file.empty() ? get_env(variable.c_str()) : read_secret_file(file, deadline);
  if (!found) throw std::runtime_error(timeout_message());
  std::string secret = std::move(*found);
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
