#include "jobs/run_output.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include <sandhost/error_code.hpp>
#include "base/io.hpp"

#include "protocol/codec.hpp"

namespace sandhost::guest {

void RunOutput::take_idle_output(PipedProcess& process) {
  process.idle_output.move_to(output_, channel_);
  process.idle_errors.move_to(errors_, channel_);
  process.idle_output.set_limit(limit_);
  process.idle_errors.set_limit(limit_);
}

size_t RunOutput::read(PipedProcess& process, const Poller& poller) {
  size_t count = 0;
  if (poller.ready(process.output)) count += output_.read(process.output, channel_);
  if (poller.ready(process.errors)) count += errors_.read(process.errors, channel_);
  return count;
}

size_t RunOutput::read_compiler(PipedProcess& process, Build& build) {
  size_t count = 0;
  for (Fd* pipe : {&process.output, &process.errors}) {
    const std::string_view bytes = read_some(*pipe);
    build.add_output(bytes);
    errors_.add(bytes, channel_);
    count += bytes.size();
  }
  return count;
}

void RunOutput::finish(PipedProcess& process) {
  output_.drain(process.output, channel_);
  errors_.drain(process.errors, channel_);
  output_.finish(channel_);
  errors_.finish(channel_);
}

void RunOutput::handle_message(const DriverMessage& message, protocol::Outcome& outcome) {
  const Strings& fields = message.fields;
  if (message.kind == "error" && fields.size() >= 3) {
    outcome.raised_by_code = true;
    outcome.error_name = fields[0].substr(0, protocol::kMaxErrorBytes);
    outcome.error_message = fields[1].substr(0, protocol::kMaxErrorBytes);
    // A long traceback keeps its end, which shows where the exception was raised.
    outcome.traceback =
        fields[2].substr(fields[2].size() - std::min(fields[2].size(), protocol::kMaxErrorBytes));
  } else if (message.kind == "missing") {
    outcome.ending = protocol::EndReason::failed;
    outcome.error_name = error_info(ErrorCode::not_found).name;
    outcome.error_message = fields[0].substr(0, protocol::kMaxErrorBytes);
  } else if (message.kind == "warning") {
    channel_.warn(fields[0].substr(0, protocol::kMaxPathBytes));
  } else if (message.kind == "display") {
    send_display(fields);
  } else if (message.kind == "withdraw" && !std::exchange(has_withdrawn_, true)) {
    displays_ = display_bytes_ = 0;
    channel_.send(Type::display, {});
  }
}

void RunOutput::send_display(const Strings& fields) {
  const std::string payload = protocol::encode(fields);
  if (displays_ >= protocol::kMaxDisplays ||
      payload.size() > protocol::kMaxDisplayBytes - display_bytes_) {
    return channel_.warn("a display was dropped: a run returns at most 1000, and 32 MiB in all");
  }
  ++displays_;
  display_bytes_ += payload.size();
  channel_.send(Type::display, payload);
}

}  // namespace sandhost::guest
