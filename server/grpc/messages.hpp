// Converts between the proto's messages and the host's types.
//
// The conversion matches each struct's field list (see <sandhost/fields.hpp>) with the message's
// fields by name, so a new action or field needs no code here. Any thread may call these functions.
#pragma once

#include <grpcpp/support/status.h>

#include <sandhost/host.hpp>

#include "sandhost/v1/sandhost.pb.h"

namespace sandhost::server {

// Returns the action that `start` holds. The action's strings are moved out of `start`, so read any
// that are needed first. Throws Error if there is no action or a value is not valid.
Action take_action(v1::Start& start);

// Returns the message for a result, and moves the result's strings into it. The status must not be
// `rejected` or `unavailable`, because the server sends those as gRPC errors.
v1::Result to_message(Result result);
// Returns the message for a backend's report.
v1::Backend to_message(const BackendReport& report);

// A client converts in the other direction. These throw Error for what cannot be converted, such as
// text that is not UTF-8, and move strings as the functions above do.
v1::Start to_start(Action action);
Result take_result(v1::Result& message);
BackendReport take_report(v1::Backend& message);

// Returns the code with which the server refuses a call for this error.
grpc::StatusCode code_for(const Error& error);

}  // namespace sandhost::server
