// The `move` and `remove` jobs.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "files/tree_steps.hpp"
#include "jobs/caller_path.hpp"
#include "jobs/job.hpp"
#include "jobs/start.hpp"
#include "limits/disk_allowance.hpp"
#include "posix/error.hpp"
#include "tree/atomic_file.hpp"

namespace sandhost::guest {
namespace {

// Takes steps for a short while, and returns whether the last has been taken.
bool finishes_soon(auto& work) {
  const auto deadline = Clock::now() + std::chrono::milliseconds(10);
  while (work.step()) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

// A symlink at the end of the path is itself what is moved or removed.
ResolvedPath resolve_entry(const CallerPath& path, bool make_parents = false) {
  ResolvedPath place = path.resolve({.make_parents = make_parents, .follow_last = false});
  if (place.name != ".") return place;
  throw JobError(ErrorCode::io_error,
                 path.quoted() + " cannot be moved or removed; name something in it");
}

// A job that has no input or output, and works in slices until it is done.
class SlicedJob : public GuestJob {
 public:
  using GuestJob::GuestJob;
  void watch(Poller& poller) const final { poller.wake_now(); }
  void step(const Poller& /*poller*/) final { work() ? channel_.end() : channel_.send(Type::busy); }

 private:
  // Does one slice, and returns whether it was the last.
  virtual bool work() = 0;
};

class RemoveJob : public SlicedJob {
 public:
  RemoveJob(SandboxState& sandbox, const JobChannel& channel, const std::string& path)
      : SlicedJob(sandbox, channel),
        path_(sandbox, path),
        place_(resolve_entry(path_)),
        remover_(place_.folder.get(), place_.name, path_.quoted()) {}

 private:
  bool work() override {
    bool is_done = false;
    path_.act([&] { is_done = finishes_soon(remover_); });
    return is_done;
  }

  CallerPath path_;
  ResolvedPath place_;
  TreeRemover remover_;
};

// Between two mounts, a move is a copy under a temporary name, a rename, and then a removal.
class MoveJob : public SlicedJob {
 public:
  MoveJob(SandboxState& sandbox, const JobChannel& channel, const protocol::FileRequest& request)
      : SlicedJob(sandbox, channel),
        source_(sandbox, request.path),
        target_(sandbox, request.destination),
        subject_("cannot move " + source_.quoted() + " to " + target_.quoted()),
        from_(resolve_entry(source_)) {
    struct stat status{};
    check(::fstatat(from_.folder.get(), from_.name.c_str(), &status, AT_SYMLINK_NOFOLLOW),
          subject_);
    to_ = resolve_entry(target_, true);
  }
  MoveJob(const MoveJob&) = delete;
  MoveJob& operator=(const MoveJob&) = delete;

  ~MoveJob() override {
    try {
      TreeRemover partial_copy(to_.folder.get(), temporary_, subject_);
      while (copier_ && partial_copy.step()) {
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // The copy had not begun.
    }
  }

 private:
  bool work() override {
    bool is_done = false;
    (source_.is_outside() ? source_ : target_).act([&] { is_done = advance(); });
    return is_done;
  }

  bool advance() {
    if (remover_) return finishes_soon(*remover_);
    if (!copier_) {
      if (rename_to_target(from_.folder, from_.name) == 0) return true;
      if (errno != EXDEV) fail(subject_);
      copier_.emplace(from_.folder.get(), from_.name, to_.folder.get(), temporary_, subject_,
                      [this](uint64_t bytes) { allowance_.take(bytes); });
    } else if (finishes_soon(*copier_)) {
      check(rename_to_target(to_.folder, temporary_), subject_);
      copier_.reset();
      remover_.emplace(from_.folder.get(), from_.name,
                       source_.quoted() + " was copied, but cannot be removed");
    }
    return false;
  }

  int rename_to_target(const Fd& folder, const std::string& name) const {
    return ::renameat(folder.get(), name.c_str(), to_.folder.get(), to_.name.c_str());
  }

  CallerPath source_;
  CallerPath target_;
  std::string subject_;
  ResolvedPath from_;
  ResolvedPath to_;
  std::string temporary_ = tree::make_temporary_name();
  DiskAllowance allowance_ = sandbox_.watchdog.disk_allowance();
  std::optional<TreeCopier> copier_;
  std::optional<TreeRemover> remover_;
};

}  // namespace

JobPtr start_remove(SandboxState& sandbox, JobChannel& channel,
                    const protocol::FileRequest& request) {
  if (request.recursive) return std::make_unique<RemoveJob>(sandbox, channel, request.path);
  const CallerPath path(sandbox, request.path);
  const ResolvedPath place = resolve_entry(path);
  path.act([&] {
    if (::unlinkat(place.folder.get(), place.name.c_str(), 0) == 0) return;
    if (errno != EISDIR) fail(path.quoted());
    check(::unlinkat(place.folder.get(), place.name.c_str(), AT_REMOVEDIR), path.quoted());
  });
  channel.end();
  return nullptr;
}

JobPtr start_move(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request) {
  return std::make_unique<MoveJob>(sandbox, channel, request);
}

}  // namespace sandhost::guest
