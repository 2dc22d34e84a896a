// Folder, which carries a FolderSync's bytes through a Session.
#include <sandhost/folder.hpp>

#include <mutex>

#include "folder/folder_sync.hpp"

namespace sandhost {

class Folder::Impl {
 public:
  using Direction = detail::FolderSync::Direction;

  Impl(const std::string& path, bool dry_run) : sync_(path, dry_run) {}

  SyncReport run(Direction direction, const Session& session,
                 const std::function<bool()>& is_cancelled) {
    const std::scoped_lock lock(mutex_);
    if (session_id_.empty()) session_id_ = session.id();
    if (session_id_ != session.id())
      throw Error(ErrorCode::bad_request, "a Folder serves one session; make another for this one");
    std::vector<std::string> warnings;
    for (sync_.begin(direction); sync_.next_round(); sync_.end_round()) {
      const Result result = require_ok(exchange(session, is_cancelled));
      warnings.insert(warnings.end(), result.warnings.begin(), result.warnings.end());
    }
    SyncReport report = sync_.take_report();
    report.warnings.insert(report.warnings.begin(), warnings.begin(), warnings.end());
    return report;
  }

 private:
  Result exchange(const Session& session, const std::function<bool()>& is_cancelled) {
    Operation operation = session.start(SyncFolder{}, {.input = true, .output = true});
    const auto wait_until = [&](Operation::Event event) {
      for (bool holds = false; !holds; holds = operation.wait_for(event, Duration(100))) {
        if (is_cancelled && is_cancelled())
          throw Error(ErrorCode::cancelled, "the copy was cancelled");
      }
    };
    for (std::string_view piece; !(piece = sync_.read()).empty();) {
      wait_until(Operation::Event::writable);
      if (!operation.write(piece)) break;
    }
    operation.close_input();
    for (;;) {
      wait_until(Operation::Event::readable);
      const std::optional<Chunk> chunk = operation.read();
      if (!chunk) return std::move(operation).wait();
      sync_.write(chunk->data);
    }
  }

  std::mutex mutex_;
  std::string session_id_;
  detail::FolderSync sync_;
};

Folder::Folder(const std::string& path, bool dry_run)
    : impl_(std::make_unique<Impl>(path, dry_run)) {}
Folder::Folder(Folder&& other) noexcept = default;
Folder& Folder::operator=(Folder&& other) noexcept = default;
Folder::~Folder() = default;

SyncReport Folder::copy_in(const Session& session, const std::function<bool()>& is_cancelled) {
  return impl_->run(Impl::Direction::in, session, is_cancelled);
}

SyncReport Folder::copy_out(const Session& session, const std::function<bool()>& is_cancelled) {
  return impl_->run(Impl::Direction::out, session, is_cancelled);
}

}  // namespace sandhost
