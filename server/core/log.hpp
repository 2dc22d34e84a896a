// The server's log, which is a line of JSON for each event on standard error. Any thread may call
// these functions.
#pragma once

#include <sandhost/host.hpp>

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace sandhost::server {

// The keys that follow "time", "level" and "message" in a line.
using LogFields = nlohmann::ordered_json;

// Queues a line for the log's own thread, and never waits. If standard error stalls and the queue
// fills, the oldest lines are dropped. The queue is written out when the process exits.
void log_event(LogLevel level, std::string_view message,
               const LogFields& fields = LogFields::object());

// Logs what became of a call. Its id, and its trace id if it has one, come before `fields`.
void log_call(std::string_view message, const std::string& id, const std::string& trace_id,
              const LogFields& fields);

// Discards later events that are less severe than `least`.
void set_log_level(LogLevel least);

}  // namespace sandhost::server
