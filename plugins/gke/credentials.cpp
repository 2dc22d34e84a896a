#include "gke/credentials.hpp"

#include <ctime>

#include "common/run_program.hpp"
#include "common/timestamp.hpp"
#include "text/base64.hpp"

namespace sandhost::bundled::gke {
namespace {

// The kubelet replaces a pod's token file well before the token expires.
constexpr int64_t kFileSeconds = 60;
constexpr int64_t kExpiryMarginSeconds = 10;

Json exec_info(const Json& exec, const Access& access) {
  Json info{{"apiVersion", text_at(exec, "apiVersion")},
            {"kind", "ExecCredential"},
            {"spec", {{"interactive", false}}}};
  if (text_at(exec, "provideClusterInfo") == "true") {
    info["spec"]["cluster"] = {
        {"server", access.server.url},
        {"certificate-authority-data", text::encode_base64(access.tls.authority)},
        {"tls-server-name", access.tls.server_name},
        {"insecure-skip-tls-verify", !access.tls.verify}};
  }
  return info;
}

}  // namespace

unsigned Credentials::add_to(Headers& headers, const Deadline& deadline) {
  const auto lock = deadline.lock(mutex_);
  if (std::time(nullptr) >= renew_at_) renew(deadline);
  // Over plain HTTP, kubectl too keeps them to itself.
  if (!token_.empty() && access_.server.scheme == "https")
    headers["Authorization"] = "Bearer " + token_;
  return edition_;
}

void Credentials::note_refused(unsigned edition, const Deadline& deadline) {
  const auto lock = deadline.lock(mutex_);
  if (edition == edition_) renew_at_ = 0;
}

void Credentials::renew(const Deadline& deadline) {
  const std::string file = text_at(access_.user, "tokenFile");
  token_ = file.empty() ? text_at(access_.user, "token") : trimmed(read_file(file));
  if (!file.empty() && token_.empty())
    throw Error(SANDHOST_MISCONFIGURED, "cannot read the token in " + file);
  const Json& exec = at(access_.user, "exec");
  // As with kubectl, a token or a certificate outranks the plugin.
  if (token_.empty() && access_.tls.certificate.empty() && exec.is_object()) {
    ask_plugin(exec, deadline);
  } else {
    renew_at_ = std::time(nullptr) + kFileSeconds;
  }
  ++edition_;
}

void Credentials::ask_plugin(const Json& exec, const Deadline& deadline) {
  Strings command{text_at(exec, "command")};
  for (const Json& argument : at(exec, "args"))
    command.push_back(argument.is_string() ? argument : "");
  Strings variables{"KUBERNETES_EXEC_INFO=" + exec_info(exec, access_).dump()};
  for (const Json& each : at(exec, "env"))
    variables.push_back(text_at(each, "name") + "=" + text_at(each, "value"));
  ProgramOutput ran;
  try {
    ran = run_program(command, variables, {}, deadline);
  } catch (const std::system_error& error) {
    const std::string hint = text_at(exec, "installHint");
    throw Error(SANDHOST_MISCONFIGURED,
                "the kubeconfig's credential plugin: " + std::string(error.what()) + ". " +
                    (hint.empty() ? "Install it" : hint));
  }
  const Json status = at(parse_json(ran.out), "status");
  Tls tls = access_.tls;
  tls.certificate = text_at(status, "clientCertificateData");
  tls.key = text_at(status, "clientKeyData");
  if (ran.failed || (text_at(status, "token").empty() && tls.certificate.empty())) {
    throw Error(SANDHOST_UNAVAILABLE, "the credential plugin " + command[0] +
                                          " gave no credentials: " + ran.err.substr(0, 2000));
  }
  if (!tls.certificate.empty()) client_.replace_tls(tls);
  token_ = text_at(status, "token");
  const int64_t expiry = parse_timestamp(text_at(status, "expirationTimestamp"));
  renew_at_ = expiry ? expiry - kExpiryMarginSeconds : INT64_MAX;
}

}  // namespace sandhost::bundled::gke
