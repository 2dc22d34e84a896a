// Reads, writes and lists files in the workspace.
#include "files/walker.hpp"
#include "jobs/job.hpp"

namespace sandhost::guest {
namespace {

class ReadJob : public SendingJob {
 public:
  ReadJob(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path)
      : SendingJob(sandbox, channel),
        subject_(in_quotes(path.path)),
        file_(sandbox.workspace.open_file(path.path)) {
    struct stat status{};
    check(::fstat(*file_, &status), subject_);
    channel_.send(
        Type::entry,
        protocol::encode(protocol::FileEntry{.size = static_cast<uint64_t>(status.st_size)}));
  }

 private:
  void send_more() override {
    if (check(channel_.send_from(Type::out, *file_), subject_) == 0) channel_.end();
  }

  std::string subject_;
  Fd file_;
};

class WriteJob : public Job {
 public:
  WriteJob(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path)
      : Job(sandbox, channel),
        file_(sandbox.workspace.resolve(path.path, {.make_parents = true}), path.path, path.mode),
        room_(sandbox.watchdog.disk_room()) {}

  void input(std::string_view bytes) override {
    room_.take(bytes.size());
    file_.write(bytes);
    channel_.acknowledge(bytes.size());
  }

  void input_end() override {
    file_.commit();
    channel_.end();
  }

 private:
  NewFile file_;
  Watchdog::DiskRoom room_;
};

protocol::FileType kind_of(mode_t mode) {
  if (S_ISREG(mode)) return protocol::FileType::file;
  if (S_ISDIR(mode)) return protocol::FileType::directory;
  return S_ISLNK(mode) ? protocol::FileType::symlink : protocol::FileType::other;
}

class ListJob : public SendingJob {
 public:
  ListJob(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path)
      : SendingJob(sandbox, channel),
        recursive_(path.recursive),
        walker_(sandbox.workspace.open_folder(path.path)) {}

 private:
  void send_more() override {
    const Walker::Entry* entry = walker_.next();
    if (entry && listed_++ == protocol::kMaxListedFiles) {
      throw Failure("IoError", "there are more than " + std::to_string(protocol::kMaxListedFiles) +
                                   " files; list a smaller folder");
    }
    if (!entry) return channel_.end();
    const struct stat& status = entry->status;
    const uint64_t size = S_ISDIR(status.st_mode) ? 0 : static_cast<uint64_t>(status.st_size);
    channel_.send(Type::entry,
                  protocol::encode(protocol::FileEntry{entry->path, kind_of(status.st_mode), size,
                                                       status.st_mode & 0777, status.st_mtime}));
    if (!recursive_) walker_.skip_contents();
  }

  bool recursive_;
  Walker walker_;
  size_t listed_ = 0;
};

}  // namespace

JobPtr start_read(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path) {
  return std::make_unique<ReadJob>(sandbox, channel, path);
}

JobPtr start_write(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path) {
  return std::make_unique<WriteJob>(sandbox, channel, path);
}

JobPtr start_list(Sandbox& sandbox, const Channel& channel, const protocol::FileRequest& path) {
  return std::make_unique<ListJob>(sandbox, channel, path);
}

}  // namespace sandhost::guest
