// Turns results and events into the bytes that gRPC sends. The bytes are shared by reference, so a
// result is encoded once however many calls get it. Any thread may call these functions.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>

#include <sandhost/operation.hpp>

#include <memory>

#include "core/worker.hpp"

namespace sandhost::server {

// The bytes of a v1::Result.
using EncodedResult = std::shared_ptr<const grpc::Slice>;

// Returns whether encoding the result would take longer than handing it to another thread.
bool is_slow_to_encode(const Result& result);

// Encodes a result that `to_message` accepts, or throws Error. Freeing large bytes takes
// milliseconds, so they go to `post` for that.
EncodedResult encode(Result result, const Worker::Post& post);

// These return the bytes of a v1::Event, and copy none of their argument's.
grpc::ByteBuffer result_event(const grpc::Slice& result);
grpc::ByteBuffer output_event(Chunk chunk);
grpc::ByteBuffer accepted_event();
// Returns the bytes of the v1::Event for a call to a tool.
grpc::ByteBuffer tool_call_event(ToolCall call);

}  // namespace sandhost::server
