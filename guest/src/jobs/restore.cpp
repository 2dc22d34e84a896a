// The `restore` job takes on a saved session: first its files, and then each interpreter's state.
#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.hpp"
#include "files/tree_restorer.hpp"
#include "files/unsent_changes.hpp"
#include "jobs/start.hpp"
#include "jobs/state_writer.hpp"
#include "processes/environment.hpp"
#include "protocol/saved_areas.hpp"

namespace sandhost::guest {
namespace {

class RestoreJob : public GuestJob {
 public:
  RestoreJob(SandboxState& sandbox, const JobChannel& channel, protocol::Restore request)
      : GuestJob(sandbox, channel), request_(std::move(request)) {
    sandbox.saved_folders.prepare(sandbox.environment, temporary_folder());
  }

  void watch(Poller& poller) const override {
    if (refresh_) poller.wake_now();
    if (!state_) return;
    state_->watch(poller);
    poller.wake_at(channel_.next_report());
  }

  void input(std::string_view bytes) override {
    parser_.feed(bytes);
    unacknowledged_ += bytes.size();
  }
  void input_end() override { has_all_input_ = true; }

  void step(const Poller& poller) override {
    if (state_) {
      state_->step(poller);
      channel_.report_busy();
    }
    try {
      while (advance()) continue;
    } catch (const tree::FormatError& error) {
      throw JobError(ErrorCode::bad_archive, error.what());
    }
  }

 private:
  // Takes one step, and returns whether another may be possible at once.
  bool advance() {
    if (state_ && !state_->has_room()) return false;
    if (next_area_) return end_area() && begin_area();
    if (const auto record = parser_.next()) {
      take(*record);
      return true;
    }
    channel_.acknowledge(std::exchange(unacknowledged_, 0));
    if (has_all_input_ && end_area() && end_files() && name_overwritten_files()) channel_.end();
    return false;
  }

  void take(const tree::Record& record) {
    if (record.type == tree::Record::Type::area) {
      next_area_ = record.data;
    } else if (files_) {
      restore_file(record);
    } else if (record.type == tree::Record::Type::data) {
      state_ ? state_->write(record.data) : void(unsent_ += record.data);
    }
  }

  // A file that does not fit fails the wake, which leaves the save as it is. A path that this
  // sandbox keeps for itself, such as a mount, is only named.
  void restore_file(const tree::Record& record) {
    if (!request_.has_fitted) allowance_.take(record.data.size());
    try {
      files_->apply(record);  // NOLINT(bugprone-unchecked-optional-access)
    } catch (const std::system_error& error) {
      const int number = error.code().value();
      if (number == ENOMEM || number == EIO || error_code_for_errno(number) == ErrorCode::disk_full)
        throw;
      channel_.warn(in_quotes(std::string(record.path)) +
                    " was not restored: " + std::strerror(number));
    }
  }

  // This and the next three methods return false until they are done.
  bool end_area() {
    if (files_) files_->finish();
    files_.reset();
    if (state_) state_->end();
    if (state_ && !state_->is_over()) return false;
    state_.reset();
    return true;
  }

  bool begin_area() {
    const std::string& area = *next_area_;  // NOLINT(bugprone-unchecked-optional-access)
    if (area.starts_with(protocol::kStateAreaPrefix)) {
      if (!end_files()) return false;
      has_run_code_ = true;
      const std::string name = area.substr(protocol::kStateAreaPrefix.size());
      const auto found = std::ranges::find(request_.languages, name, &protocol::Language::name);
      state_.emplace(sandbox_, channel_,
                     found == request_.languages.end() ? protocol::Language{name} : *found,
                     request_.reseeds);
    } else if (area != protocol::kUnsentArea) {
      SavedTree* place = sandbox_.saved_folders.find(area);
      if (!place) {
        place = &sandbox_.saved_folders.trees().back();
        if (place->area == protocol::kWorkspaceArea)
          throw JobError(ErrorCode::refused, "this sandbox has no $HOME that code can write to");
        mixed_.insert(place);
      }
      files_.emplace(place->tracker.top());
    }
    next_area_.reset();
    return true;
  }

  // The trees are noted before any code runs, so that the next save has only what changes later.
  bool end_files() {
    if (has_ended_files_ || request_.is_repair) return true;
    if (!refresh_trees()) return false;
    for (SavedTree& each : sandbox_.saved_folders.trees()) {
      if (!mixed_.contains(&each)) each.mark_saved();
    }
    if (request_.has_folder) {
      tree::ChangeTracker& workspace = sandbox_.folders.workspace();
      sandbox_.mirror.emplace(workspace, tree::TreeWriter::Role::copy)
          .resume(decode_unsent(unsent_, workspace.index(), request_.is_stale));
    }
    has_ended_files_ = true;
    return true;
  }

  bool name_overwritten_files() {
    if (!has_run_code_) return true;
    if (!refresh_trees()) return false;
    std::string records;
    for (SavedTree& each : sandbox_.saved_folders.trees()) each.append_overwritten(records);
    channel_.send_data(Type::out, records);
    return true;
  }

  bool refresh_trees() {
    if (!refresh_) refresh_.emplace(sandbox_.saved_folders.trackers());
    if (!refresh_->advance(channel_)) return false;
    refresh_.reset();
    return true;
  }

  const protocol::Restore request_;
  tree::RecordParser parser_;
  size_t unacknowledged_ = 0;
  bool has_all_input_ = false;
  DiskAllowance allowance_ = sandbox_.watchdog.disk_allowance();

  // The area that waits for the current one to end.
  std::optional<std::string> next_area_;
  // At most one of these two is set, for the current area.
  std::optional<TreeRestorer> files_;
  std::optional<StateWriter> state_;
  std::string unsent_;

  // The trees that have been given another area's files, and so differ from their own layers.
  std::set<const SavedTree*> mixed_;
  std::optional<Refresh> refresh_;
  bool has_ended_files_ = false;
  bool has_run_code_ = false;
};

}  // namespace

JobPtr start_restore(SandboxState& sandbox, const JobChannel& channel, protocol::Restore request) {
  sandbox.held_script.reset();
  return std::make_unique<RestoreJob>(sandbox, channel, std::move(request));
}

}  // namespace sandhost::guest
