#include "job/tool_relay.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error_text.hpp"
#include "job/collector.hpp"
#include "job/tool_arguments.hpp"
#include "job/tool_messages.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxToolConnections = protocol::kToolConnectionNames.size();
// This bounds the arguments of all calls under way.
constexpr size_t kMaxHeldArgumentBytes = 2 * ToolLimits::kLargestSize;
// A call has this many bytes at most beside its arguments.
constexpr size_t kToolCallOverhead = 256;
// Past this, no call is taken or passed on until the guest has read the earlier answers.
constexpr size_t kMaxUnsentAnswerBytes = size_t{1} << 20;

}  // namespace

ToolRelay::ToolRelay(RunningSandbox& sandbox, const GuestJob& run, OperationState& operation,
                     Result& result)
    : request_(*run.request_with_tools),
      sandbox_(sandbox),
      operation_(operation),
      result_(result),
      max_size_(request_.tool_limits.size.value_or(ToolLimits::kDefaultSize)),
      channel_(sandbox.link(), *operation.waker, Type::tools,
               protocol::encode(tool_folder_for(request_.tools, run.driver)),
               [this](const protocol::Frame& frame) { take(frame); }) {}

void ToolRelay::take(const protocol::Frame& frame) {
  constexpr size_t kNumberBytes = protocol::kToolConnectionNumberBytes;
  credit_due_ += frame.payload.size();
  if (frame.type != Type::out || frame.payload.size() < kNumberBytes ||
      credit_due_ > protocol::kMaxUnacknowledgedBytes) {
    throw protocol::ProtocolError("a bad call to a tool");
  }
  const auto number = static_cast<uint32_t>(protocol::load(&frame.payload.front(), kNumberBytes));
  const std::string_view bytes = frame.payload.substr(kNumberBytes);
  bytes.empty() ? disconnect(number) : receive(number, bytes);
  operation_.waker->wake();
}

void ToolRelay::receive(uint32_t number, std::string_view bytes) {
  Connection& connection = connections_[number];
  if (connections_.size() > kMaxToolConnections)
    throw protocol::ProtocolError("too many connections for tools");
  // A client that sends more before it has its answer has given up on that call.
  if (connection.call != 0) release(calls_.find(connection.call));
  std::string& received = connection.received;
  received += bytes;
  held_bytes_ += bytes.size();
  const size_t largest = max_size_ + kToolCallOverhead;
  connection.is_too_large |= received.size() > largest || held_bytes_ > kMaxHeldArgumentBytes;
  const bool is_whole = received.ends_with(kEndOfToolCall);
  if (!is_whole && !connection.is_too_large) return;
  const std::string call =
      std::exchange(received, is_whole ? "" : received.substr(received.size() - 1));
  held_bytes_ -= call.size() - received.size();
  if (!is_whole) return;
  if (std::exchange(connection.is_too_large, false)) {
    return refuse(number, "ValueError",
                  fmt::format("a call's arguments may be at most {} (tool_limits.size), and those "
                              "of all calls under way {}",
                              describe_size(max_size_), describe_size(kMaxHeldArgumentBytes)));
  }
  try {
    begin_call(number, call);
  } catch (const BadToolArguments& error) {
    reply(number, "TypeError", error.what());
  }
}

void ToolRelay::disconnect(uint32_t number) {
  const auto found = connections_.find(number);
  if (found == connections_.end()) return;
  if (found->second.call != 0) release(calls_.find(found->second.call));
  held_bytes_ -= found->second.received.size();
  connections_.erase(found);
}

void ToolRelay::begin_call(uint32_t number, std::string_view bytes) {
  const SentToolCall sent(bytes);
  const auto tool = std::ranges::find(request_.tools, sent.name, &Tool::name);
  if (tool == request_.tools.end())
    return reply(number, "ToolError", "this run was not given the tool " + quote(sent.name));
  if (is_stopped_) return reply(number, "ToolError", "the run is being stopped");
  if (sent.words.size() == 1 && sent.words[0] == "--help") {
    // The help may be far longer than the call, so it must not pile up.
    const bool has_room = unsent_.size() <= kMaxUnsentAnswerBytes;
    return has_room ? reply(number, {}, printed_help(*tool))
                    : reply(number, "ToolError", "earlier answers have not been read");
  }
  const uint64_t max_calls = request_.tool_limits.calls.value_or(ToolLimits::kDefaultCalls);
  if (last_call_ >= max_calls) {
    return refuse(
        number, "ToolError",
        fmt::format("a run may make at most {} calls to tools (tool_limits.calls)", max_calls));
  }
  std::string arguments =
      sent.is_command ? arguments_from_words(*tool, sent.words) : std::string(sent.json);
  const size_t size = arguments.size();
  held_bytes_ += size;
  const auto now = Clock::now();
  if (waiting_calls_++ == 0) waiting_since_ = now;
  connections_.at(number).call = ++last_call_;
  calls_.emplace(last_call_, Call{&*tool, std::move(arguments), size, sent.is_command,
                                  now + timeout_of(*tool), number});
}

Duration ToolRelay::timeout_of(const Tool& tool) const {
  return tool.timeout.value_or(request_.tool_limits.timeout.value_or(
      std::min(ToolLimits::kDefaultTimeout, sandbox_.config().max_timeout)));
}

Task<> ToolRelay::step() {
  for (;;) {
    for (ToolAnswer& answer : operation_.take_answers()) take_answer(std::move(answer));
    expire_calls();
    flush();
    auto call = next_to_pass_on();
    if (call == calls_.end()) co_return;
    const uint64_t id = call->first;
    const std::string& name = call->second.tool->name;
    const AuditLog::Origin origin{result_.id, result_.trace_id, operation_.client_name(),
                                  result_.session, result_.backend};
    const std::string failure = co_await sandbox_.audit().record_tool_call(origin, name);
    // The client may have gone while the line was being written.
    call = calls_.find(id);
    if (call == calls_.end()) continue;
    if (failure.empty()) {
      call->second.is_passed_on = operation_.has_called_tool = true;
      operation_.emit_call({id, name, std::move(call->second.arguments)});
    } else {
      refuse(call->second.connection.value_or(0), "ToolError", failure);
      release(call);
    }
  }
}

// Calls that were withdrawn count until they are answered, so that the code cannot make the caller
// start a thread for each of its calls.
ToolRelay::Calls::iterator ToolRelay::next_to_pass_on() {
  if (unsent_.size() > kMaxUnsentAnswerBytes || operation_.cancelled()) return calls_.end();
  size_t open = 0;
  for (auto call = calls_.begin(); call != calls_.end() && open < kMaxToolConnections;
       ++call, ++open) {
    if (!call->second.is_passed_on) return call;
  }
  return calls_.end();
}

void ToolRelay::take_answer(ToolAnswer answer) {
  const auto found = calls_.find(answer.id);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (const std::optional<uint32_t> number = call.connection) {
    if (!answer.error.empty()) {
      reply(*number, answer.error, answer.content.substr(0, protocol::kMaxErrorBytes));
    } else if (answer.content.size() > max_size_) {
      refuse(*number, "ValueError",
             fmt::format("the result of {}() may be at most {} (tool_limits.size)", call.tool->name,
                         describe_size(max_size_)));
    } else {
      if (answer.content.empty()) answer.content = "null";
      reply(
          *number, {},
          call.is_command ? printed_result(std::move(answer.content)) : std::move(answer.content));
    }
  }
  call.is_passed_on = false;
  release(found);
}

void ToolRelay::expire_calls() {
  const auto now = Clock::now();
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto call = next++;
    const std::optional<uint32_t> number = call->second.connection;
    if (!number || now < call->second.deadline) continue;
    const Tool& tool = *call->second.tool;
    refuse(*number, "TimeoutError",
           fmt::format("{}() did not answer within its timeout of {}", tool.name,
                       describe_duration(timeout_of(tool))));
    release(call);
  }
}

Clock::time_point ToolRelay::next_deadline() const {
  Clock::time_point next = kNever;
  for (const auto& [id, call] : calls_) {
    if (call.connection) next = std::min(next, call.deadline);
  }
  return next;
}

void ToolRelay::stop() {
  is_stopped_ = true;
  for (auto next = calls_.begin(); next != calls_.end();) release(next++);
}

void ToolRelay::release(Calls::iterator call) {
  if (const auto number = std::exchange(call->second.connection, std::nullopt)) {
    connections_.at(*number).call = 0;
    if (--waiting_calls_ == 0) waited_ += Clock::now() - waiting_since_;
    if (call->second.is_passed_on)
      operation_.emit_call(
          {.id = call->first, .name = call->second.tool->name, .is_withdrawn = true});
  }
  if (call->second.is_passed_on) return;
  held_bytes_ -= call->second.size;
  calls_.erase(call);
}

Clock::duration ToolRelay::waited() const {
  return waited_ + (is_waiting() ? Clock::now() - waiting_since_ : Clock::duration());
}

void ToolRelay::reply(uint32_t number, std::string_view error, std::string_view content) {
  unsent_.append_frame(number, Type::input, answer_header(error, content.size()));
  for (size_t at = 0; at < content.size(); at += protocol::kChunkBytes)
    unsent_.append_frame(number, Type::input, content.substr(at, protocol::kChunkBytes));
}

void ToolRelay::refuse(uint32_t number, std::string_view error, const std::string& why) {
  reply(number, error, why);
  const std::string warning = "a call to a tool failed: " + why;
  if (std::ranges::count(result_.warnings, warning) == 0) keep_warning(result_.warnings, warning);
}

void ToolRelay::flush() {
  unsent_.consume(channel_.send_input(unsent_.bytes()));
  unsent_.trim(protocol::kChunkBytes);
  if (unsent_.size() <= kMaxUnsentAnswerBytes) channel_.acknowledge(std::exchange(credit_due_, 0));
}

}  // namespace sandhost::detail
