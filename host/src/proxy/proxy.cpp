#include "proxy/proxy.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "base/install_paths.hpp"
#include "base/thread_check.hpp"
#include "proxy/connection.hpp"
#include "proxy/resolver.hpp"

namespace sandhost::detail {
namespace {

// The module is never unloaded, because OpenSSL registers handlers that run at exit.
std::unique_ptr<TlsProvider> load_tls_module(const std::string& extra_ca_file) {
  void* handle = ::dlopen(tls_module().c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = handle ? ::dlsym(handle, "sandhost_make_tls") : nullptr;
  if (!entry) {
    const char* reason = ::dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own
    throw std::runtime_error(fmt::format("cannot load {}; install sandhost again", reason));
  }
  std::unique_ptr<TlsProvider> tls;
  reinterpret_cast<decltype(&sandhost_make_tls)>(entry)(extra_ca_file, tls);
  return tls;
}

}  // namespace

Proxy::Proxy(Runtime& runtime, std::shared_ptr<const Config> config, const BackendConfig& backend)
    : runtime_(runtime),
      config_(std::move(config)),
      backend_(backend),
      secrets_(runtime.blocking, {config_, &backend.credentials}) {
  assert_not_on_loop();
  // A missing secret is reported as a misconfigured backend, and not as a failure of each request.
  for (const Credential& credential : backend.credentials) credential.read();
  tls_ = load_tls_module(config_->egress.ca_file);
}

Dictionary Proxy::environment(const BackendConfig& backend) {
  const std::string folder(protocol::kEgressFolder);
  Dictionary variables{{"NODE_USE_ENV_PROXY", "1"},
                       {"NODE_OPTIONS", "--require=" + folder + "/proxy.js"}};
  for (const char* name : {"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"}) {
    variables[name] = fmt::format("http://127.0.0.1:{}", protocol::kProxyPort);
  }
  for (const char* name : {"NO_PROXY", "no_proxy"}) variables[name] = "localhost,127.0.0.1,::1";
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT",
                           "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"}) {
    variables[name] = folder + "/authorities.pem";
  }
  for (const Credential& credential : backend.credentials)
    variables[credential.name] = credential.placeholder();
  return variables;
}

std::shared_ptr<SandboxEgress> serve_sandbox(std::shared_ptr<Proxy> proxy,
                                             std::shared_ptr<GuestLink> link, std::string backend) {
  auto resolver = std::make_shared<Resolver>(proxy->runtime().loop);
  auto egress = std::make_shared<SandboxEgress>(SandboxEgress{
      std::move(proxy), std::move(link), Attribution(std::move(backend)), std::move(resolver)});
  accept_next_connection(egress);
  return egress;
}

}  // namespace sandhost::detail
