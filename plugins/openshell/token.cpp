#include "openshell/token.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <utility>

#include "common/json.hpp"
#include "common/net/http.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"
#include "text/json_number.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::openshell {
namespace {

// A token that expires within this time is renewed before it is used.
constexpr int64_t kGraceSeconds = 30;

[[noreturn]] void ask_to_log_in(const std::string& why) {
  throw Error(SANDHOST_MISCONFIGURED, why + "; run `openshell gateway login`");
}

bool is_fresh(const Json& login) {
  const Json& expiry = at(login, "expires_at");
  return !text_at(login, "access_token").empty() &&
         (!expiry.is_number() || std::time(nullptr) + kGraceSeconds < expiry);
}

// Sends a GET to `url`, or a POST if `form` is not empty, and returns the response's JSON.
Json ask_issuer(const std::string& url, const std::string& form, const Deadline& deadline) {
  HttpRoute route{HttpAddress::parse(url)};
  require_private(route.address);
  if (route.address.scheme == "https") route.tls.emplace(tls::ClientOptions());
  // Parsing drops a final slash, which matters to some issuers.
  HttpRequest request{form.empty() ? "GET" : "POST", url.ends_with('/') ? "/" : "", form};
  if (!form.empty()) request.headers["Content-Type"] = "application/x-www-form-urlencoded";
  HttpClient client(std::move(route));
  HttpResponse response = client.send(request, deadline);
  const std::string answered = url + " answered " + std::to_string(response.status());
  if (response.status() >= 500) throw Error(SANDHOST_UNAVAILABLE, answered);
  Json body = parse_json(response.read_all(deadline));
  if (!response.ok())
    ask_to_log_in("the login cannot be renewed: " + answered + " " + text_at(body, "error"));
  return body;
}

void renew(Json& login, const std::string& scopes, const Deadline& deadline) {
  const auto issuer_in = [](const Json& object) {
    const std::string url = text_at(object, "issuer");
    return url.substr(0, url.find_last_not_of('/') + 1);
  };
  const std::string issuer = issuer_in(login);
  const std::string refresh = text_at(login, "refresh_token");
  if (issuer.empty() || refresh.empty())
    ask_to_log_in("the login to the gateway is missing, or has expired");
  const Json described = ask_issuer(issuer + "/.well-known/openid-configuration", {}, deadline);
  if (issuer_in(described) != issuer) ask_to_log_in(issuer + " names another issuer than itself");
  // Some issuers choose the token's audience by its scopes.
  const std::string scope = scopes.empty() ? "" : "&scope=" + text::percent_encode(scopes);
  // A refresh token may work only once, so the answer must not be lost.
  const Json granted = ask_issuer(
      text_at(described, "token_endpoint"),
      "grant_type=refresh_token&refresh_token=" + text::percent_encode(refresh) +
          "&client_id=" + text::percent_encode(login.value("client_id", "openshell-cli")) + scope,
      Deadline::uncancellable());
  if (text_at(granted, "access_token").empty()) ask_to_log_in(issuer + " gave no token");
  login["access_token"] = granted["access_token"];
  login["refresh_token"] = granted.value("refresh_token", refresh);
  login.erase("expires_at");
  // A lifetime that makes no sense counts as none, so the token is used once and then renewed.
  if (const Json& lasts = at(granted, "expires_in"); lasts.is_number())
    login["expires_at"] = std::time(nullptr) + text::whole_number<int32_t>(lasts).value_or(0);
}

std::string token_of_login(const std::string& file, const std::string& scopes,
                           const Deadline& deadline) {
  Json login = parse_json(read_file(file));
  if (is_fresh(login)) return login["access_token"];
  if (::access(file.c_str(), F_OK) < 0) ask_to_log_in("there is no login to the gateway");
  // The lock lets one thread or process renew the login, and the others then find it fresh.
  const Fd folder(
      check(::open(file.substr(0, file.rfind('/')).c_str(), O_RDONLY | O_CLOEXEC), file));
  while (::flock(folder.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) deadline.sleep(10ms);
  login = parse_json(read_file(file));
  if (is_fresh(login)) return login["access_token"];
  renew(login, scopes, deadline);
  const std::string draft = file + ".sandhost";
  const Fd out(check(
      ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600), draft));
  write_all(out.get(), login.dump(2), draft);
  check(::rename(draft.c_str(), file.c_str()), file);
  return login["access_token"];
}

}  // namespace

std::string bearer_token(const GatewayConfig& config, const Deadline& deadline) {
  if (!config.login_file.empty()) return token_of_login(config.login_file, config.scopes, deadline);
  if (config.token_file.empty()) return {};
  std::string token = trimmed(read_file(config.token_file));
  if (token.empty())
    throw Error(SANDHOST_MISCONFIGURED,
                "the `token_file` " + config.token_file + " is empty, or cannot be read");
  return token;
}

void require_private(const HttpAddress& address) {
  if (address.scheme == "https" || address.is_unix() || address.server.is_loopback()) return;
  throw Error(SANDHOST_MISCONFIGURED,
              "a token would cross the network in the clear to " + address.url + "; use https://");
}

}  // namespace sandhost::bundled::openshell
