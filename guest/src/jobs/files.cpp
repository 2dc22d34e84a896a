// The `read_file`, `write_file`, `list_files`, `stat` and `make_dir` jobs.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "files/tree_walker.hpp"
#include "jobs/caller_path.hpp"
#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "limits/disk_allowance.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/portability.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"
#include "tree/atomic_file.hpp"

namespace sandhost::guest {
namespace {

class ReadJob : public StreamingJob {
 public:
  ReadJob(SandboxState& sandbox, const JobChannel& channel, const protocol::FileRequest& request)
      : StreamingJob(sandbox, channel),
        subject_(in_quotes(request.path)),
        file_(CallerPath(sandbox, request.path).open_file()) {
    struct stat status{};
    check(::fstat(file_.get(), &status), subject_);
    channel_.send(
        Type::entry,
        protocol::encode(protocol::FileEntry{.size = static_cast<uint64_t>(status.st_size)}));
  }

 private:
  void send_more() override {
    if (check(channel_.send_from(Type::out, file_.get()), subject_) == 0) channel_.end();
  }

  std::string subject_;
  Fd file_;
};

class WriteJob : public GuestJob {
 public:
  WriteJob(SandboxState& sandbox, const JobChannel& channel, const protocol::FileRequest& request)
      : GuestJob(sandbox, channel),
        mode_(request.mode),
        allowance_(sandbox.watchdog.disk_allowance()) {
    const CallerPath path(sandbox, request.path);
    const ResolvedPath place = path.resolve({.make_parents = true});
    struct stat old{};
    if (::fstatat(place.folder.get(), place.name.c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0) {
      if (S_ISDIR(old.st_mode))
        throw JobError(ErrorCode::is_a_directory, path.quoted() + " is a folder");
      if (request.needs_write_access && S_ISREG(old.st_mode) && !(old.st_mode & S_IWUSR)) {
        throw JobError(ErrorCode::permission_denied,
                       path.quoted() + " is read-only; give a `mode` to replace it");
      }
      if (mode_ == 0 && S_ISREG(old.st_mode)) mode_ = old.st_mode & 0777;
    }
    // Landlock allows the later rename wherever it allows this.
    path.act([&] {
      file_.emplace(place.folder.get(), place.name, path.quoted(),
                    tree::AtomicFile::Leftovers::allowed);
    });
  }

  void input(std::string_view bytes) override {
    allowance_.take(bytes.size());
    file_->write(bytes);
    channel_.acknowledge(bytes.size());
  }

  void input_end() override {
    if (mode_ != 0) file_->set_mode(mode_);
    file_->commit();
    channel_.end();
  }

 private:
  uint32_t mode_;
  DiskAllowance allowance_;
  std::optional<tree::AtomicFile> file_;
};

protocol::FileType file_type_of(mode_t mode) {
  if (S_ISREG(mode)) return protocol::FileType::file;
  if (S_ISDIR(mode)) return protocol::FileType::directory;
  return S_ISLNK(mode) ? protocol::FileType::symlink : protocol::FileType::other;
}

void send_entry(JobChannel& channel, const std::string& path, const struct stat& status) {
  const uint64_t size = S_ISDIR(status.st_mode) ? 0 : static_cast<uint64_t>(status.st_size);
  channel.send(Type::entry,
               protocol::encode(protocol::FileEntry{path, file_type_of(status.st_mode), size,
                                                    status.st_mode & 0777, status.st_mtime}));
}

class ListJob : public StreamingJob {
 public:
  ListJob(SandboxState& sandbox, const JobChannel& channel, Fd folder, bool recursive)
      : StreamingJob(sandbox, channel),
        recursive_(recursive),
        is_root_(is_root_folder(folder)),
        walker_(std::move(folder)) {}

 private:
  void send_more() override {
    const WalkEntry* entry = walker_.next();
    if (entry && listed_++ == protocol::kMaxListedFiles) {
      throw JobError(ErrorCode::io_error, "there are more than " +
                                              std::to_string(protocol::kMaxListedFiles) +
                                              " files; list a smaller folder");
    }
    if (!entry) return channel_.end();
    send_entry(channel_, entry->path, entry->status);
    if (!recursive_ || (is_root_ && is_forbidden_in_root(entry->path))) walker_.skip_contents();
  }

  bool recursive_;
  bool is_root_;
  TreeWalker walker_;
  size_t listed_ = 0;
};

}  // namespace

JobPtr start_read(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request) {
  return std::make_unique<ReadJob>(sandbox, channel, request);
}

JobPtr start_write(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::FileRequest& request) {
  return std::make_unique<WriteJob>(sandbox, channel, request);
}

JobPtr start_list(SandboxState& sandbox, const JobChannel& channel,
                  const protocol::FileRequest& request) {
  return std::make_unique<ListJob>(
      sandbox, channel, CallerPath(sandbox, request.path).open_folder(), request.recursive);
}

JobPtr start_stat(SandboxState& sandbox, JobChannel& channel,
                  const protocol::FileRequest& request) {
  const CallerPath path(sandbox, request.path);
  const ResolvedPath place = path.resolve({.follow_last = false});
  struct stat status{};
  check(::fstatat(place.folder.get(), place.name.c_str(), &status, AT_SYMLINK_NOFOLLOW),
        path.quoted());
  send_entry(channel, {}, status);
  channel.end();
  return nullptr;
}

JobPtr start_make_dir(SandboxState& sandbox, JobChannel& channel,
                      const protocol::FileRequest& request) {
  const CallerPath path(sandbox, request.path);
  const ResolvedPath place = path.resolve({.make_parents = true});
  const int parent = place.folder.get();
  struct stat old{};
  if (::fstatat(parent, place.name.c_str(), &old, AT_SYMLINK_NOFOLLOW) < 0 ||
      !S_ISDIR(old.st_mode)) {
    path.act([&] { check(::mkdirat(parent, place.name.c_str(), 0777), path.quoted()); });
    if (request.mode != 0)
      check(::fchmod(open_subfolder(parent, place.name).get(), request.mode), path.quoted());
  }
  channel.end();
  return nullptr;
}

}  // namespace sandhost::guest
