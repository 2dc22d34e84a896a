#include "runtime/audit.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/error_text.hpp"
#include "base/random.hpp"

namespace sandhost::detail {
namespace {

using Json = nlohmann::ordered_json;

// A closing line has the keys of its opening line, and less than this much more.
constexpr size_t kClosingLineExtraBytes = 512;
// Code can make denied requests without end, so only this much of their lines waits for room.
constexpr size_t kMaxBacklogOfDenials = size_t{1} << 20;

std::string line_of(const char* event, const Json& details) {
  const auto now = std::chrono::system_clock::now();
  const auto milliseconds =
      std::chrono::duration_cast<Duration>(now.time_since_epoch()).count() % 1000;
  Json line{
      {"time", fmt::format("{:%FT%T}.{:03}Z",
                           fmt::gmtime(std::chrono::system_clock::to_time_t(now)), milliseconds)},
      {"event", event}};
  line.update(details);
  return line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json text_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

// A crash, or another writer on a full disk, can leave a file like that.
bool ends_within_a_line(const std::string& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) < 0 || !S_ISREG(status.st_mode)) return false;
  const plugin::Fd reader(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  char last = 0;
  return ::pread(reader.get(), &last, 1, status.st_size - 1) == 1 && last != '\n';
}

// Cuts off the bytes that were just appended, unless another host has written after them.
bool take_back(int file, off_t bytes) {
  struct stat status{};
  return ::fstat(file, &status) == 0 && ::lseek(file, 0, SEEK_CUR) == status.st_size &&
         ::ftruncate(file, status.st_size - bytes) == 0;
}

}  // namespace

void Audit::reopen(const std::string& file) {
  plugin::Fd opened;
  if (!file.empty()) {
    opened.reset(
        ::open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600));
    if (!opened)
      throw Error("BadConfig", "cannot open the audit_log " + file + ": " +
                                   std::generic_category().message(errno));
  }
  write_backlog();
  file_ = std::move(opened);
  torn_line_ = ends_within_a_line(file) ? "\n" : "";
  write_backlog();
}

Audit::Entry Audit::begin(const Action& action, const std::string& client, Result& result) {
  const auto* request = std::get_if<Request>(&action);
  const auto* command = std::get_if<Command>(&action);
  if (!file_ || (!request && !command)) return {};
  Entry entry{request ? "run" : "command", client, request ? request->labels : Dictionary()};
  if (result.id.empty()) result.id = random_hex(16);
  const std::string line =
      line_of("start", {{"id", result.id},
                        {"kind", entry.kind},
                        {"client", text_or_null(client)},
                        {"session", text_or_null(request ? request->session : command->session)},
                        {"labels", entry.labels}});
  entry.reserved_bytes = line.size() + kClosingLineExtraBytes;
  reserved_bytes_ += entry.reserved_bytes;
  if (append(line)) return entry;
  reserved_bytes_ -= entry.reserved_bytes;
  throw Error("Unavailable", describe_failure() + "; nothing runs until it has room",
              Status::unavailable);
}

void Audit::finish(const Entry& entry, Result& result) {
  reserved_bytes_ -= entry.reserved_bytes;
  if (!file_ || !entry.kind) return;
  backlog_ +=
      line_of(entry.kind, {{"id", result.id},
                           {"client", text_or_null(entry.client)},
                           {"session", text_or_null(result.session)},
                           {"backend", result.backend},
                           {"isolation", result.isolation},
                           {"labels", entry.labels},
                           {"status", to_string(result.status)},
                           {"exit_code", result.exit_code ? Json(*result.exit_code) : Json()},
                           {"attempts", result.attempts},
                           {"duration_ms", std::lround(result.duration.count())}});
  if (write_backlog()) return;
  result.warnings.push_back(
      fmt::format("{}; it has the start of this {}, and gets its end once there is room",
                  describe_failure(), entry.kind));
}

bool Audit::note_decision(const Origin& origin, const Denial& request, std::string_view decision,
                          const std::string& rule) {
  if (!file_) return true;
  const std::string line = line_of("request", {{"id", origin.id},
                                               {"client", text_or_null(origin.client)},
                                               {"session", text_or_null(origin.session)},
                                               {"backend", origin.backend},
                                               {"decision", decision},
                                               {"binary", request.binary},
                                               {"host", request.host},
                                               {"port", request.port},
                                               {"method", request.method},
                                               {"path", request.path},
                                               {"rule", rule},
                                               {"reason", request.reason}});
  if (append(line)) return true;
  if (decision == "deny" && backlog_.size() < kMaxBacklogOfDenials) backlog_ += line;
  return false;
}

std::string Audit::describe_failure() const {
  return "the audit log cannot be written: " + std::generic_category().message(error_number_);
}

bool Audit::append(const std::string& line) {
  const bool is_written =
      write_backlog() && make_room(line.size() + reserved_bytes_) && write_line(line);
  if (!is_written && !is_failing_)
    log_(LogLevel::error, "{}; runs, commands and requests are refused", describe_failure());
  if (is_written && is_failing_) log_(LogLevel::warning, "the audit log can be written again");
  is_failing_ = !is_written;
  return is_written;
}

// A pipe, a device and some filesystems cannot set space aside. There, only a write can tell.
bool Audit::make_room([[maybe_unused]] size_t bytes) {
#ifdef FALLOC_FL_KEEP_SIZE
  struct stat status{};
  if (::fstat(file_.get(), &status) < 0 || !S_ISREG(status.st_mode) ||
      ::fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, status.st_size, static_cast<off_t>(bytes)) == 0)
    return true;
  if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) return true;
  error_number_ = errno;
  return false;
#else
  return true;
#endif
}

// A line goes in one write where it can, so that hosts can share the file.
bool Audit::write_line(std::string_view line) {
  size_t written = 0;
  while (written < line.size()) {
    const ssize_t count = ::write(file_.get(), line.data() + written, line.size() - written);
    if (count <= 0) break;
    written += static_cast<size_t>(count);
  }
  if (written == line.size()) return true;
  error_number_ = errno;
  if (written == 0 || take_back(file_.get(), static_cast<off_t>(written))) return false;
  // The line has begun, so it counts as written, and its rest goes before any other.
  torn_line_ = line.substr(written);
  return true;
}

bool Audit::write_backlog() {
  while (file_ && !(torn_line_.empty() && backlog_.empty())) {
    if (!torn_line_.empty()) {
      const ssize_t count = ::write(file_.get(), torn_line_.data(), torn_line_.size());
      if (count <= 0) {
        error_number_ = errno;
        return false;
      }
      torn_line_.erase(0, static_cast<size_t>(count));
    } else {
      const size_t length = backlog_.find('\n') + 1;
      if (!write_line(std::string_view(backlog_).substr(0, length))) return false;
      backlog_.erase(0, length);
    }
  }
  return true;
}

}  // namespace sandhost::detail
