// Between the proto's messages and the host's types.
#pragma once

#include <grpcpp/support/status.h>

#include <sandhost/host.hpp>

#include "sandhost/v1/sandhost.pb.h"

namespace sandhost::server {

// It takes the message's larger fields. Throws Error.
Action take_action(v1::Start& start);

// Not for one that is rejected or unavailable.
v1::Result to_message(Result result);
v1::Backend to_message(const BackendReport& report);
grpc::StatusCode code_for(const Error& error);

}  // namespace sandhost::server
