// The log: a line of JSON for each event, on standard error. Thread-safe.
#pragma once

#include <sandhost/host.hpp>

#include <nlohmann/json.hpp>

namespace sandhost::server {

using Fields = nlohmann::ordered_json;

// It never waits: if standard error stalls, the oldest lines are dropped.
void note(LogLevel level, std::string_view message, const Fields& fields = Fields::object());
void set_log_level(LogLevel least);
// Makes gRPC and protobuf write here too.
void take_over_library_logs();

}  // namespace sandhost::server
