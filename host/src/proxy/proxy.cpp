#include "proxy/proxy.hpp"

#include <dlfcn.h>

#include "base/install_paths.hpp"
#include "proxy/resolver.hpp"

namespace sandhost::detail {
namespace {

// More wait in the guest's backlog.
constexpr unsigned kMaxConnections = 64;

}  // namespace

Proxy::Proxy(Runtime& host, const Config& settings) : runtime(host), config(settings) {
  for (const Credential& credential : config.credentials) credential.read();
  const std::string library = tls_module();
  // It stays loaded.
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = handle ? ::dlsym(handle, "sandhost_make_tls") : nullptr;
  if (!entry)
    throw std::runtime_error(fmt::format("cannot load {}; install sandhost again",
                                         ::dlerror()));  // NOLINT(concurrency-mt-unsafe)
  reinterpret_cast<decltype(&sandhost_make_tls)>(entry)(config.egress.ca_file, tls);
}

void Proxy::serve(const std::shared_ptr<SandboxEgress>& egress) {
  if (egress->is_accepting || egress->connections >= kMaxConnections || !egress->link->is_open())
    return;
  if (!egress->resolver) egress->resolver = std::make_shared<Resolver>(runtime.loop);
  egress->is_accepting = true;
  runtime.spawn(serve_connection(*this, egress));
}

Dictionary Proxy::environment(const Config& config) {
  const std::string folder(protocol::kEgressFolder);
  Dictionary variables{{"NODE_USE_ENV_PROXY", "1"},
                       {"NODE_OPTIONS", "--require=" + folder + "/proxy.js"},
                       // The root is read-only, and what is in the workspace comes back as files.
                       {"PIP_TARGET", folder + "/python"},
                       {"PIP_UPGRADE", "1"},
                       {"PIP_DISABLE_PIP_VERSION_CHECK", "1"}};
  for (const char* name : {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}) {
    variables[name] = fmt::format("http://127.0.0.1:{}", protocol::kProxyPort);
  }
  for (const char* name : {"NO_PROXY", "no_proxy"}) variables[name] = "localhost,127.0.0.1,::1";
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
                           "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"}) {
    variables[name] = folder + "/authorities.pem";
  }
  for (const Credential& credential : config.credentials)
    variables[credential.name] = credential.placeholder();
  return variables;
}

}  // namespace sandhost::detail
