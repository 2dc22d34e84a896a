// Finds the cluster and the user's identity, as kubectl does.
#pragma once

#include <optional>
#include <string>

#include "common/json.hpp"
#include "common/net/route.hpp"
#include "tls/client.hpp"

namespace sandhost::bundled::gke {

// One context of a kubeconfig, or the like for the cluster that this process runs in.
struct KubeContext {
  HttpAddress server;
  std::optional<ProxyServer> proxy;
  tls::ClientOptions tls;
  // The files that the parts of `tls` were read from. A path is empty if its part has no file.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  // The name that the server must prove, if that is not its host.
  std::string tls_server_name;
  std::string name_space;
  // The kubeconfig's entry for the user, with its paths made absolute.
  Json user;
};

// Reads the first of these that is there: the option `kubeconfig`, $KUBECONFIG, ~/.kube/config, and
// the service account of the pod that this process runs in. Throws Error.
KubeContext find_context(const Json& options);

}  // namespace sandhost::bundled::gke
