#include "common/net/route.hpp"

#include <sandhost/plugin.hpp>

#include <string_view>
#include <utility>

namespace sandhost::bundled {

using plugin::Error;

const char* const kUserAgent = "sandhost/" SANDHOST_VERSION;

HttpAddress HttpAddress::parse(const std::string& written, uint16_t default_port) {
  // What follows this prefix is a plain path, which may hold characters that a URL may not.
  constexpr std::string_view kUnixPrefix = "unix://";
  const auto without_final_slash = [](std::string path) {
    if (path.ends_with('/')) path.pop_back();
    return path;
  };
  if (written.starts_with(kUnixPrefix)) {
    std::string path = without_final_slash(written.substr(kUnixPrefix.size()));
    if (!path.empty()) return {.url = written, .scheme = "unix", .socket_path = std::move(path)};
  } else if (const auto parsed = url::ServerUrl::parse(written, default_port);
             parsed && !parsed->has_userinfo) {
    return {.url = written,
            .scheme = parsed->scheme,
            .server = parsed->server,
            .path_prefix = without_final_slash(parsed->target)};
  }
  // The message leaves out any text that may hold a password, even if it is not a valid URL.
  throw Error(
      SANDHOST_MISCONFIGURED,
      written.find('@') != std::string::npos
          ? "a URL with a user or a password in it is not supported"
          : "'" + written + "' is not an address of the form SCHEME://HOST:PORT or unix://PATH");
}

HttpAddress HttpAddress::parse(const std::string& written) {
  HttpAddress address = parse(written, 80);
  return address.scheme == "https" ? parse(written, 443) : address;
}

TlsClient::TlsClient(tls::ClientOptions options, std::string server_name)
    : server_name_(std::move(server_name)) {
  // Docker and kubectl trust an intermediate authority without its root.
  options.allow_partial_chain = true;
  try {
    context_ = tls::new_client_context(options);
  } catch (const tls::BadPem& error) {
    throw Error(SANDHOST_MISCONFIGURED, error.what());
  } catch (const tls::SetupError& error) {
    throw Error(SANDHOST_UNAVAILABLE, error.what());
  }
}

void HttpRoute::throw_untrusted(const std::string& reason) const {
  throw Error(SANDHOST_MISCONFIGURED, "the certificate of " + tls->name_for(address) +
                                          " is not trusted: " + reason +
                                          "; check the certificate authority and the address");
}

void HttpRoute::throw_handshake_failed(const std::string& suffix) const {
  throw Error(SANDHOST_UNAVAILABLE, "TLS with " + address.server.host + " failed" + suffix);
}

}  // namespace sandhost::bundled
