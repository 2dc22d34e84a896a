#include "link/resume_handshake.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>
#include <string_view>

#include "link/greeting.hpp"
#include "posix/portability.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {
namespace {

std::optional<ResumeAnswer> find_answer(std::string_view bytes) {
  const size_t greeting = bytes.find(protocol::kGreeting);
  if (greeting == std::string_view::npos) return std::nullopt;
  bytes.remove_prefix(greeting + protocol::kGreeting.size());
  if (bytes.size() < protocol::ResumeReply::kBytes) return std::nullopt;
  return ResumeAnswer{protocol::decode<protocol::ResumeReply>(bytes),
                      std::string(bytes.substr(protocol::ResumeReply::kBytes))};
}

Error no_answer(const std::string& what, const std::string& said) {
  return {ErrorCode::unavailable, with_engine_message(what, said)};
}

}  // namespace

Task<ResumeAnswer> ask_to_resume(Loop& loop, const Fd& stream,
                                 const protocol::ResumeRequest& request, CancelScope& scope,
                                 Clock::time_point deadline) {
  // A new stream has room for the request. If it has broken already, reading reports that.
  send_some(stream.get(), protocol::encode(request));
  FdWatcher watcher(loop, stream.get(), [&scope] { scope.waker->wake(); }, {});
  std::string bytes;
  for (;;) {
    scope.check_cancelled();
    std::array<char, 4096> piece{};
    const ssize_t count = ::recv(stream.get(), piece.data(), piece.size(), MSG_DONTWAIT);
    if (count > 0) {
      bytes.append(piece.data(), static_cast<size_t>(count));
      if (auto answer = find_answer(bytes)) co_return std::move(*answer);
      if (bytes.size() > kMaxBytesBeforeGreeting) throw no_answer("the guest never greeted", bytes);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      throw no_answer("the new stream ended too", bytes);
    } else if (loop.now() >= deadline) {
      throw no_answer("the guest did not answer on the new stream", bytes);
    } else {
      watcher.want_read();
      co_await scope.waker->sleep_until(deadline);
    }
  }
}

}  // namespace sandhost::detail
