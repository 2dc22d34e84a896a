#include "core/authentication.hpp"

#include <strings.h>

#include <string>

#include "text/digest.hpp"

namespace sandhost::server {
namespace {

[[noreturn]] void deny(const std::string& why) {
  throw Error(ErrorCode::unauthenticated, why);
}

ClientIdentityPtr client_with_token(std::string_view header, const ServerSettings& settings) {
  const std::string bearer = "bearer ";
  const std::string scheme(header.substr(0, bearer.size()));
  if (::strcasecmp(scheme.c_str(), bearer.c_str()) != 0) {
    deny("the authorization must be `Bearer TOKEN`");
  }
  const auto found = settings.by_token.find(text::digest(header.substr(bearer.size())));
  if (found == settings.by_token.end()) deny("that token is no client's");
  return found->second;
}

ClientIdentityPtr client_with_subject(const std::vector<std::string_view>& names,
                                      const ServerSettings& settings) {
  for (const std::string_view name : names) {
    const auto found = settings.by_subject.find(name);
    if (found != settings.by_subject.end()) return found->second;
  }
  deny("no client has the subject '" + std::string(names.front()) + "'");
}

}  // namespace

ClientIdentityPtr authenticate(const CallCredentials& credentials, const ServerSettings& settings) {
  if (credentials.authorization) return client_with_token(*credentials.authorization, settings);
  if (!credentials.certificate_names.empty()) {
    return client_with_subject(credentials.certificate_names, settings);
  }
  if (settings.listener.listen.is_unix()) return settings.owner;
  deny("send `authorization: Bearer TOKEN`, or a client certificate");
}

}  // namespace sandhost::server
