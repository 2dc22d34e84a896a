#include "runtime/audit_log.hpp"

#include <fmt/chrono.h>

#include <nlohmann/json.hpp>

#include <cmath>

namespace sandhost::detail {
namespace {

using Json = nlohmann::ordered_json;

// A closing line has the keys of its opening line, and fewer than this many bytes more.
constexpr size_t kClosingLineExtraBytes = 512;
// New work is refused while this many bytes are waiting for a slow file.
constexpr size_t kMaxQueuedAuditBytes = size_t{16} << 20;
// A caller waits this long for its line to be written.
constexpr Duration kAuditWriteTimeout = 10s;
constexpr const char* kAuditStalled = "the audit log cannot be written: its file has stalled";

std::string format_line(const char* event, const Json& details) {
  const auto now = std::chrono::system_clock::now();
  const auto milliseconds =
      std::chrono::duration_cast<Duration>(now.time_since_epoch()).count() % 1000;
  Json line{
      {"time", fmt::format("{:%FT%T}.{:03}Z",
                           fmt::gmtime(std::chrono::system_clock::to_time_t(now)), milliseconds)},
      {"event", event}};
  line.update(details);
  // Only ASCII is written, because some readers also end a line at U+0085 or U+2028.
  return line.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

std::string format_closing(const char* kind, const std::string& client, const Dictionary& labels,
                           const Result& result) {
  return format_line(kind, {{"id", result.id},
                            {"trace_id", text_or_null(result.trace_id)},
                            {"client", text_or_null(client)},
                            {"session", text_or_null(result.session)},
                            {"backend", result.backend},
                            {"isolation", result.isolation},
                            {"labels", labels},
                            {"status", to_string(result.status)},
                            {"exit_code", result.exit_code ? Json(*result.exit_code) : Json()},
                            {"attempts", result.attempts},
                            {"duration_ms", std::lround(result.duration.count())}});
}

std::string format_line_from(const AuditLog::Origin& origin, const char* event,
                             const Json& details) {
  Json line{{"id", origin.id},
            {"trace_id", text_or_null(origin.trace_id)},
            {"client", text_or_null(origin.client)},
            {"session", text_or_null(origin.session)},
            {"backend", origin.backend}};
  line.update(details);
  return format_line(event, line);
}

std::string format_tool_call(const AuditLog::Origin& origin, const std::string& name) {
  return format_line_from(origin, "tool", {{"name", name}});
}

std::string format_request(const AuditLog::Origin& origin, const Denial& request,
                           std::string_view decision, const std::string& rule) {
  return format_line_from(origin, "request",
                          {{"decision", decision},
                           {"binary", request.binary},
                           {"host", request.host},
                           {"port", request.port},
                           {"method", request.method},
                           {"path", request.path},
                           {"rule", rule},
                           {"reason", request.reason}});
}

Error unrecorded(const std::string& why) {
  return {ErrorCode::unavailable, why + "; nothing runs until it has room"};
}

}  // namespace

// A line that counts toward kMaxQueuedAuditBytes until it is destroyed.
class AuditLog::QueuedLine {
 public:
  QueuedLine(const AuditLog& log, std::string line)
      : text(std::move(line)), total_(log.queued_bytes_) {
    *total_ += text.size();
  }
  QueuedLine(QueuedLine&&) noexcept = default;
  QueuedLine& operator=(QueuedLine&&) = delete;
  ~QueuedLine() {
    if (total_) *total_ -= text.size();
  }

  std::string text;

 private:
  std::shared_ptr<std::atomic<size_t>> total_;
};

AuditLog::AuditLog(Loop& loop, BlockingPool& pool, const Log& log, Fd file, const std::string& path)
    : loop_(loop),
      pool_(pool),
      file_(std::make_shared<AuditFile>(log)),
      queued_bytes_(std::make_shared<std::atomic<size_t>>(0)),
      is_enabled_(static_cast<bool>(file)),
      was_ever_enabled_(is_enabled_) {
  if (is_enabled_) file_->replace(std::move(file), path);
}

void AuditLog::replace_file(Fd file, const std::string& path) {
  if (!file && !is_enabled_) return;
  is_enabled_ = static_cast<bool>(file);
  was_ever_enabled_ = true;
  pool_
      .start(lane_, [target = file_, fd = std::move(file),
                     path](CancelToken&) mutable { target->replace(std::move(fd), path); })
      .detach();
}

Task<> AuditLog::close() {
  if (!was_ever_enabled_) co_return;
  is_enabled_ = false;
  auto closing = pool_.start(lane_, [file = file_](CancelToken&) { file->replace({}, {}); });
  closing.detach();
  co_await closing.wait(loop_, loop_.now() + kAuditWriteTimeout);
}

bool AuditLog::is_full() const {
  return *queued_bytes_ > kMaxQueuedAuditBytes;
}

Task<std::string> AuditLog::wait_for_write(BlockingCall<std::string>& write) {
  const bool is_done = co_await write.wait(loop_, loop_.now() + kAuditWriteTimeout);
  if (!is_done) co_return kAuditStalled;
  co_return write.take();
}

void AuditLog::begin(Record& record, const Action& action, const std::string& client,
                     const Result& result) {
  const auto* request = std::get_if<Request>(&action);
  const auto* command = std::get_if<Command>(&action);
  if (!is_enabled_ || (!request && !command)) return;
  if (is_full()) throw unrecorded(kAuditStalled);
  const char* kind = request ? "run" : "command";
  record.client_ = client;
  if (request) record.labels_ = request->labels;
  record.reserved_bytes_ = std::make_shared<size_t>(0);
  QueuedLine opening(
      *this, format_line("start",
                         {{"id", result.id},
                          {"trace_id", text_or_null(result.trace_id)},
                          {"kind", kind},
                          {"client", text_or_null(client)},
                          {"session", text_or_null(request ? request->session : command->session)},
                          {"labels", record.labels_}}));
  auto write = [file = file_, line = std::move(opening),
                reserved = record.reserved_bytes_](CancelToken&) {
    const size_t wanted = line.text.size() + kClosingLineExtraBytes;
    if (!file->append(line.text, wanted)) return file->describe_failure();
    *reserved = wanted;
    return std::string();
  };
  record.opening_.emplace(pool_.start(lane_, std::move(write))).detach();
  record.kind_ = kind;
}

Task<> AuditLog::wait_for_opening(Record& record, CancelScope& scope) {
  if (!record.opening_) co_return;
  const bool is_done =
      co_await record.opening_->wait(loop_, loop_.now() + kAuditWriteTimeout, scope);
  const std::string failure = is_done ? record.opening_->take() : kAuditStalled;
  record.opening_.reset();
  if (failure.empty()) co_return;
  record.was_refused_ = true;
  scope.check_cancelled();
  throw unrecorded(failure);
}

Task<> AuditLog::finish(Record& record, Result& result) {
  if (!record.kind_) co_return;
  QueuedLine closing(*this, format_closing(record.kind_, record.client_, record.labels_, result));
  // Work whose opening line was refused gets no closing line.
  auto append = [file = file_, line = std::move(closing),
                 reserved = record.reserved_bytes_](CancelToken&) {
    const bool is_written = *reserved == 0 || file->append_reserved(line.text, *reserved);
    return is_written ? std::string() : file->describe_failure();
  };
  auto write = pool_.start(lane_, std::move(append));
  write.detach();
  if (record.was_refused_) co_return;
  const std::string failure = co_await wait_for_write(write);
  if (failure.empty()) co_return;
  result.warnings.push_back(
      fmt::format("{}; it has the start of this {}, and gets its end once there is room", failure,
                  record.kind_));
}

Task<std::string> AuditLog::record_request(const Origin& origin, const Denial& request,
                                           std::string_view decision, const std::string& rule) {
  if (!is_enabled_) co_return std::string();
  co_return co_await record_before_acting(format_request(origin, request, decision, rule),
                                          decision == "deny");
}

Task<std::string> AuditLog::record_tool_call(const Origin& origin, const std::string& name) {
  if (!is_enabled_) co_return std::string();
  co_return co_await record_before_acting(format_tool_call(origin, name), false);
}

Task<std::string> AuditLog::record_before_acting(std::string text, bool is_denial) {
  if (is_full()) co_return kAuditStalled;
  QueuedLine queued(*this, std::move(text));
  auto append = [file = file_, line = std::move(queued), is_denial](CancelToken&) {
    if (file->append(line.text)) return std::string();
    if (is_denial) file->defer(line.text);
    return file->describe_failure();
  };
  auto write = pool_.start(lane_, std::move(append));
  // A request whose line comes too late is refused, so only a denial is still worth writing then.
  if (is_denial) write.detach();
  co_return co_await wait_for_write(write);
}

}  // namespace sandhost::detail
