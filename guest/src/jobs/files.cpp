// The `read_file`, `write_file` and `list_files` jobs.
#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "files/atomic_file.hpp"
#include "files/tree_walker.hpp"
#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "limits/disk_allowance.hpp"
#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

class ReadJob : public StreamingJob {
 public:
  ReadJob(SandboxState& sandbox, const JobChannel& channel, const protocol::FileRequest& request)
      : StreamingJob(sandbox, channel),
        subject_(in_quotes(request.path)),
        file_(sandbox.workspace.open_file(request.path)) {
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
        file_(sandbox.workspace.resolve(request.path, {.make_parents = true}), request.path,
              request.mode),
        allowance_(sandbox.watchdog.disk_allowance()) {}

  void input(std::string_view bytes) override {
    allowance_.take(bytes.size());
    file_.write(bytes);
    channel_.acknowledge(bytes.size());
  }

  void input_end() override {
    file_.commit();
    channel_.end();
  }

 private:
  AtomicFile file_;
  DiskAllowance allowance_;
};

protocol::FileType file_type_of(mode_t mode) {
  if (S_ISREG(mode)) return protocol::FileType::file;
  if (S_ISDIR(mode)) return protocol::FileType::directory;
  return S_ISLNK(mode) ? protocol::FileType::symlink : protocol::FileType::other;
}

class ListJob : public StreamingJob {
 public:
  ListJob(SandboxState& sandbox, const JobChannel& channel, const protocol::FileRequest& request)
      : StreamingJob(sandbox, channel),
        recursive_(request.recursive),
        walker_(sandbox.workspace.open_folder(request.path)) {}

 private:
  void send_more() override {
    const WalkEntry* entry = walker_.next();
    if (entry && listed_++ == protocol::kMaxListedFiles) {
      throw JobError(ErrorCode::io_error, "there are more than " +
                                              std::to_string(protocol::kMaxListedFiles) +
                                              " files; list a smaller folder");
    }
    if (!entry) return channel_.end();
    const struct stat& status = entry->status;
    const uint64_t size = S_ISDIR(status.st_mode) ? 0 : static_cast<uint64_t>(status.st_size);
    channel_.send(Type::entry, protocol::encode(protocol::FileEntry{
                                   entry->path, file_type_of(status.st_mode), size,
                                   status.st_mode & 0777, status.st_mtime}));
    if (!recursive_) walker_.skip_contents();
  }

  bool recursive_;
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
  return std::make_unique<ListJob>(sandbox, channel, request);
}

}  // namespace sandhost::guest
