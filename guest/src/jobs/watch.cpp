// The `watch` job reports the changes below a folder as they happen, as lines of JSON.
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "files/tracked_folders.hpp"
#include "jobs/caller_path.hpp"
#include "jobs/job.hpp"
#include "jobs/start.hpp"
#include "limits/pacing.hpp"
#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"
#include "text/hex.hpp"
#include "tree/change_tracker.hpp"
#include "tree/file_index.hpp"

namespace sandhost::guest {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};

std::string change_line(std::string_view path, const char* change, tree::FileKind kind) {
  std::string line = R"({"path":")";
  for (const char& c : path) {
    if (static_cast<unsigned char>(c) < 0x20 || c == '"' || c == '\\') {
      line += "\\u00" + text::encode_hex({&c, 1});
    } else {
      line += c;
    }
  }
  using enum tree::FileKind;
  const char* name = kind == file      ? "file"
                     : kind == folder  ? "directory"
                     : kind == symlink ? "symlink"
                                       : "other";
  return line + R"(","change":")" + change + R"(","kind":")" + name + "\"}\n";
}

class WatchJob : public GuestJob {
 public:
  WatchJob(SandboxState& sandbox, const JobChannel& channel, const std::string& path)
      : GuestJob(sandbox, channel) {
    Fd folder = CallerPath(sandbox, path).open_folder();
    if (is_root_folder(folder))
      throw JobError(ErrorCode::outside_workspace,
                     "'/' holds /proc and /dev; watch a folder in it");
    const std::string real = read_link(fd_path(folder.get()));
    if (is_within(real, sandbox.workspace.path())) {
      prefix_ = (real + "/").substr(sandbox.workspace.path().size() + 1);
    } else {
      auto options = sandbox.folders.exact_options(folder);
      own_tracker_.emplace(std::move(folder), std::move(options));
    }
  }

  // While the caller is not reading, changes gather in the log, where each path is held once.
  void watch(Poller& poller) const override {
    if (channel_.has_room()) poller.wake_at(due_);
  }

  void step(const Poller& /*poller*/) override {
    if (!channel_.has_room() || Clock::now() < due_) return;
    if (!refresh_) {
      began_ = Clock::now();
      refresh_.emplace(std::vector{&tracker()});
    }
    if (!refresh_->advance(channel_)) return;
    refresh_.reset();
    due_ = next_turn(kWatchInterval, began_);
    if (log_) return send_changes();
    log_.emplace(tracker().index());
    channel_.send_data(Type::out, change_line("", "started", tree::FileKind::folder));
  }

 private:
  tree::ChangeTracker& tracker() {
    return own_tracker_ ? *own_tracker_ : sandbox_.folders.workspace();
  }

  void send_changes() {
    std::string lines;
    for (const auto& [path, before, after] : log_->take()) {
      if (!path.starts_with(prefix_)) continue;
      const char* change = !after.exists() ? "deleted" : before.exists() ? "modified" : "created";
      lines +=
          change_line(path.substr(prefix_.size()), change, (after.exists() ? after : before).kind);
    }
    channel_.send_data(Type::out, lines);
  }

  // A folder outside the workspace has a tracker of its own. Any other has its path here.
  std::optional<tree::ChangeTracker> own_tracker_;
  std::string prefix_;
  std::optional<tree::ChangeLog> log_;
  std::optional<Refresh> refresh_;
  Clock::time_point began_;
  Clock::time_point due_;
};

}  // namespace

JobPtr start_watch(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::FileRequest& request) {
  return std::make_unique<WatchJob>(sandbox, channel, request.path);
}

}  // namespace sandhost::guest
