#pragma once

#include "common/json.hpp"
#include "common/net/socket.hpp"

namespace sandhost::bundled::gke {

// One context of a kubeconfig, or the cluster that this process runs in.
struct Access {
  Address server;
  std::optional<Address> proxy;
  Tls tls;
  std::string name_space;
  // As a kubeconfig has it, with its paths made absolute.
  Json user;
};

// From the option `kubeconfig`, then $KUBECONFIG, then ~/.kube/config, then the pod's own account.
Access find_access(const Json& options);

}  // namespace sandhost::bundled::gke
