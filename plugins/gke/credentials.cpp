#include "gke/credentials.hpp"

#include <ctime>
#include <system_error>
#include <utility>

#include "common/run_program.hpp"
#include "common/timestamp.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::gke {
namespace {

// The kubelet replaces a pod's token file well before the token expires.
constexpr int64_t kTokenFileRefreshSeconds = 60;
constexpr int64_t kExpiryMarginSeconds = 10;

Json exec_info(const Json& exec, const KubeContext& context, const std::string& ca_pem) {
  Json info{{"apiVersion", text_at(exec, "apiVersion")},
            {"kind", "ExecCredential"},
            {"spec", {{"interactive", false}}}};
  if (text_at(exec, "provideClusterInfo") == "true") {
    info["spec"]["cluster"] = {{"server", context.server.url},
                               {"certificate-authority-data", text::encode_base64(ca_pem)},
                               {"tls-server-name", context.tls_server_name},
                               {"insecure-skip-tls-verify", !context.tls.verify}};
  }
  return info;
}

}  // namespace

unsigned KubeCredentials::add_to(Headers& headers, const Deadline& deadline) {
  const auto lock = deadline.lock(mutex_);
  reload_tls_files();
  if (std::time(nullptr) >= renew_at_) renew(deadline);
  // As with kubectl, a token is never sent over plain HTTP.
  if (!token_.empty() && context_.server.scheme == "https")
    headers["Authorization"] = "Bearer " + token_;
  return generation_;
}

void KubeCredentials::invalidate(unsigned generation, const Deadline& deadline) {
  const auto lock = deadline.lock(mutex_);
  if (generation == generation_) renew_at_ = 0;
}

void KubeCredentials::use_tls(const tls::ClientOptions& options) {
  if (context_.server.scheme == "https")
    http_.replace_tls(TlsClient(options, context_.tls_server_name));
  tls_ = options;
}

// Streams that are already open are left alone, because closing one would lose its sandbox.
void KubeCredentials::reload_tls_files() {
  tls::ClientOptions latest = tls_;
  bool has_changed = false;
  const auto reload = [&](const std::string& path, std::string& pem) {
    std::string content = path.empty() ? "" : read_file(path);
    if (content.empty() || content == pem) return;
    pem = std::move(content);
    has_changed = true;
  };
  reload(context_.ca_file, latest.ca_pem);
  reload(context_.certificate_file, latest.certificate_pem);
  reload(context_.key_file, latest.key_pem);
  try {
    if (has_changed) use_tls(latest);
  } catch (const Error& error) {
    // A certificate and its key are replaced one after the other, so the old pair serves meanwhile.
    if (error.code() != SANDHOST_MISCONFIGURED) throw;
  }
}

void KubeCredentials::renew(const Deadline& deadline) {
  const std::string file = text_at(context_.user, "tokenFile");
  const std::string in_file = file.empty() ? "" : trimmed(read_file(file));
  // As with kubectl, the last token serves while its file cannot be read.
  if (!in_file.empty()) {
    token_ = in_file;
  } else if (file.empty() || token_.empty()) {
    token_ = text_at(context_.user, "token");
  }
  if (!file.empty() && token_.empty())
    throw Error(SANDHOST_MISCONFIGURED, "cannot read the token in " + file);
  const Json& exec = at(context_.user, "exec");
  // As with kubectl, a token or a certificate in the kubeconfig takes precedence over the plugin.
  if (token_.empty() && context_.tls.certificate_pem.empty() && exec.is_object()) {
    run_exec_plugin(exec, deadline);
  } else {
    renew_at_ = std::time(nullptr) + kTokenFileRefreshSeconds;
  }
  ++generation_;
}

void KubeCredentials::run_exec_plugin(const Json& exec, const Deadline& deadline) {
  Strings command{text_at(exec, "command")};
  for (const Json& argument : at(exec, "args"))
    command.push_back(argument.is_string() ? argument : "");
  Strings variables{"KUBERNETES_EXEC_INFO=" + exec_info(exec, context_, tls_.ca_pem).dump()};
  for (const Json& each : at(exec, "env"))
    variables.push_back(text_at(each, "name") + "=" + text_at(each, "value"));
  ProgramOutput output;
  try {
    output = run_program(command, variables, {}, deadline);
  } catch (const std::system_error& error) {
    const std::string hint = text_at(exec, "installHint");
    throw Error(SANDHOST_MISCONFIGURED,
                "the kubeconfig's credential plugin: " + std::string(error.what()) + ". " +
                    (hint.empty() ? "Install it" : hint));
  }
  const Json status = at(parse_json(output.out), "status");
  tls::ClientOptions tls = tls_;
  tls.certificate_pem = text_at(status, "clientCertificateData");
  tls.key_pem = text_at(status, "clientKeyData");
  if (output.failed || (text_at(status, "token").empty() && tls.certificate_pem.empty())) {
    throw Error(SANDHOST_UNAVAILABLE, "the credential plugin " + command[0] +
                                          " gave no credentials: " + output.err.substr(0, 2000));
  }
  if (!tls.certificate_pem.empty()) use_tls(tls);
  token_ = text_at(status, "token");
  const int64_t expiry = parse_timestamp(text_at(status, "expirationTimestamp"));
  renew_at_ = expiry ? expiry - kExpiryMarginSeconds : INT64_MAX;
}

}  // namespace sandhost::bundled::gke
