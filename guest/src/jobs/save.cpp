// The `save` job sends what has changed in a session, as protocol/saved_areas.hpp describes.
//
// Runs wait only until the job has its own copy. Python forks for that, and everything else is read
// into memory ahead of the host.
#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "files/unsent_changes.hpp"
#include "jobs/start.hpp"
#include "jobs/state_reader.hpp"
#include "processes/drivers.hpp"
#include "processes/environment.hpp"
#include "procfs/process_table.hpp"
#include "protocol/saved_areas.hpp"

namespace sandhost::guest {
namespace {

constexpr size_t kReadAheadBytes = size_t{8} << 20;
constexpr size_t kMaxNamedProcesses = 20;
constexpr size_t kMaxNamedFiles = 20;
constexpr size_t kMaxIdleOutputBytes = 4000;

class SaveJob : public GuestJob {
 public:
  SaveJob(SandboxState& sandbox, const JobChannel& channel, const protocol::Save& request)
      : GuestJob(sandbox, channel),
        is_precopy_(request.is_precopy),
        is_in_place_(request.is_in_place) {
    SavedFolders& folders = sandbox.saved_folders;
    folders.prepare(sandbox.environment, temporary_folder());
    for (SavedTree& each : folders.trees()) each.take_receipt(request.receipt);
    for (const std::string& language : sandbox.interpreters.languages()) {
      PipedProcess* interpreter = sandbox.interpreters.find(language);
      if (interpreter && request.receipt >= protocol::SaveReceipt::discarded)
        interpreter->has_unsaved_state = true;
    }
    refresh_.emplace(folders.trackers());
    hold_runs(!is_precopy_);
    sandbox.processes.is_saving = true;
  }
  SaveJob(const SaveJob&) = delete;
  SaveJob& operator=(const SaveJob&) = delete;
  ~SaveJob() override {
    hold_runs(false);
    sandbox_.processes.is_saving = false;
  }

  void watch(Poller& poller) const override {
    if (refresh_ || (!trees_.empty() && wants_more()) || (!output_.empty() && channel_.has_room()))
      poller.wake_now();
    for (const StateReader& reader : readers_)
      reader.watch(poller, &reader == &readers_.front() && trees_.empty() && wants_more());
    poller.wake_at(channel_.next_report());
  }

  void step(const Poller& /*poller*/) override {
    if (refresh_ && !refresh_->advance(channel_)) return;
    if (refresh_) begin();
    for (StateReader& reader : readers_) reader.await_fork();
    read_files();
    if (trees_.empty()) read_states();
    if (holds_runs_ && trees_.empty() && std::ranges::all_of(readers_, &StateReader::is_detached)) {
      hold_runs(false);
      channel_.send(Type::cut);
    }
    send_output();
  }

  void stop() override {
    readers_.clear();
    GuestJob::stop();
  }

 private:
  void hold_runs(bool holds) {
    if (std::exchange(holds_runs_, holds) != holds) sandbox_.holds_runs = holds;
  }

  bool wants_more() const {
    return output_.size() < (holds_runs_ ? kReadAheadBytes : protocol::kChunkBytes);
  }

  void begin() {
    refresh_.reset();
    uint64_t work = 0;
    for (SavedTree& each : sandbox_.saved_folders.trees()) {
      work += each.plan_layer();
      trees_.push_back(&each);
    }
    if (is_precopy_) {
      if (work <= kReadAheadBytes) trees_.clear();
      return;
    }
    name_processes();
    if (!sandbox_.saved_folders.find(protocol::kTemporaryArea))
      begin_whole_layer(protocol::kTemporaryArea);
    begin_whole_layer(protocol::kUnsentArea);
    if (sandbox_.mirror)
      add_content(encode_unsent(sandbox_.mirror->unsent(), sandbox_.folders.workspace().index()));
    for (const std::string& language : sandbox_.interpreters.languages()) ask_for_state(language);
  }

  // Only a process's name is given, because its arguments may hold a secret.
  void name_processes() {
    std::string names;
    size_t count = 0;
    for (const ProcessInfo& process : descendants()) {
      if (sandbox_.interpreters.has_process(process.pid) || !process.has_memory()) continue;
      const std::string name = process.name();
      if (name == kSaverName || ++count > kMaxNamedProcesses) continue;
      names += (names.empty() ? "" : ", ") + in_quotes(name);
    }
    if (count > kMaxNamedProcesses)
      names += " and " + std::to_string(count - kMaxNamedProcesses) + " more";
    if (count > 0)
      channel_.warn("a running process cannot be saved, so these were left out: " + names);
  }

  void ask_for_state(const std::string& language) {
    InterpreterCache& cache = sandbox_.interpreters;
    const PipedProcess* interpreter = cache.find(language);
    if (!interpreter || !interpreter->has_state || interpreter->handle.status()) {
      // A state that this sandbox could not restore stays in the store until a cell replaces it.
      const bool has_died = interpreter && interpreter->has_state;
      if (!has_died && !cache.has_run_cell(language)) return;
      begin_whole_layer(std::string(protocol::kStateAreaPrefix) + language);
      if (has_died || cache.has_lost_state(language))
        channel_.warn("the " + language + " interpreter had ended, so its variables are gone");
    } else if (cache.is_in_cell(language) && interpreter->kind != protocol::Driver::python) {
      note_missing_state(language, "it was running a cell");
    } else if (interpreter->has_unsaved_state && !has_room_to_save(interpreter->kind)) {
      note_missing_state(language, "the sandbox is at its limit of processes");
    } else if (cache.is_in_cell(language) || interpreter->has_unsaved_state) {
      readers_.emplace_back(cache, language, sandbox_.workspace.path(), sandbox_.environment,
                            is_in_place_);
      // A state that is read while its interpreter waits goes first.
      if (!readers_.back().forks) readers_.splice(readers_.begin(), readers_, --readers_.end());
    }
  }

  void note_missing_state(const std::string& language, const std::string& why) {
    outcome_.error_name = error_info(ErrorCode::save_failed).name;
    outcome_.error_message = "the latest " + language + " variables were not saved: " + why;
    channel_.warn(outcome_.error_message);
  }

  void add(const tree::Record& record) {
    piece_.clear();
    record.append_to(piece_);
    output_.append(piece_);
  }

  void begin_whole_layer(std::string_view area) {
    add({.type = tree::Record::Type::area, .mode = protocol::kWholeLayer, .data = area});
    content_bytes_ = 0;
  }

  // Adds to the only file of the current layer.
  void add_content(std::string_view bytes) {
    if (content_bytes_ == 0 && !bytes.empty())
      add({tree::Record::Type::file, protocol::kOnlyFile, 0600});
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, tree::kMaxDataBytes);
      add({.type = tree::Record::Type::data, .number = content_bytes_, .data = part});
      content_bytes_ += part.size();
      bytes.remove_prefix(part.size());
    }
  }

  // A step reads only so much, so that the guest goes on serving its other jobs.
  void read_files() {
    for (int steps = 0; steps < 256 && !trees_.empty() && wants_more(); ++steps) {
      piece_.clear();
      if (!trees_.front()->append_next(piece_)) trees_.pop_front();
      output_.append(piece_);
    }
  }

  void read_states() {
    while (!readers_.empty() && wants_more()) {
      StateReader& reader = readers_.front();
      const std::optional<std::string> bytes = reader.read();
      if (!bytes && !reader.is_over()) return;
      if (!std::exchange(has_begun_state_, true))
        begin_whole_layer(std::string(protocol::kStateAreaPrefix) + reader.language);
      if (bytes) {
        add_content(*bytes);
        continue;
      }
      if (!reader.failure.empty()) {
        add({tree::Record::Type::withheld, protocol::kOnlyFile});
        note_missing_state(reader.language, reader.failure);
      }
      readers_.pop_front();
      has_begun_state_ = false;
    }
  }

  void send_output() {
    while (!output_.empty() && channel_.has_room()) {
      const std::string_view part = output_.bytes().substr(0, protocol::kChunkBytes);
      channel_.send(Type::out, part);
      output_.consume(part.size());
    }
    channel_.report_busy();
    if (!output_.empty() || !trees_.empty() || !readers_.empty()) return;
    if (!is_precopy_) name_what_is_left_out();
    channel_.end(outcome_);
  }

  void name_what_is_left_out() {
    for (const std::string& language : sandbox_.interpreters.languages()) {
      const PipedProcess* interpreter = sandbox_.interpreters.find(language);
      if (!interpreter) continue;
      for (const std::string& text : interpreter->left_out) channel_.warn(text);
      for (const IdleOutput* output : {&interpreter->idle_output, &interpreter->idle_errors}) {
        const std::string text = output->text();
        if (text.empty() || !interpreter->has_state) continue;
        channel_.warn("the output of " + language + " after its last cell ended with: " +
                      text.substr(text.size() - std::min(text.size(), kMaxIdleOutputBytes)));
      }
    }
    size_t count = 0;
    for (const SavedTree& each : sandbox_.saved_folders.trees()) {
      const std::string prefix = each.area == protocol::kWorkspaceArea ? "" : each.path + "/";
      for (const auto& [name, why] : each.left_out()) {
        if (++count <= kMaxNamedFiles)
          channel_.warn(in_quotes(prefix + name) + " was not saved: " + why);
      }
    }
    if (count > kMaxNamedFiles)
      channel_.warn("and " + std::to_string(count - kMaxNamedFiles) + " more files were not saved");
  }

  const bool is_precopy_;
  const bool is_in_place_;
  bool holds_runs_ = false;
  std::optional<Refresh> refresh_;
  // The trees and the interpreters that have not been read to their ends.
  std::list<SavedTree*> trees_;
  std::list<StateReader> readers_;
  bool has_begun_state_ = false;
  uint64_t content_bytes_ = 0;
  std::string piece_;
  protocol::Buffer output_;
  protocol::Outcome outcome_;
};

}  // namespace

JobPtr start_save(SandboxState& sandbox, const JobChannel& channel, const protocol::Save& request) {
  sandbox.held_script.reset();
  return std::make_unique<SaveJob>(sandbox, channel, request);
}

// A script that runs many short programs uses little time itself, but their page faults become its
// own. An interpreter's are not counted, because saving it causes them.
JobPtr start_work_done(const SandboxState& sandbox, JobChannel& channel) {
  constexpr uint64_t kFaultsPerTick = 128;
  uint64_t ticks = 0;
  for (const ProcessInfo& process : descendants()) {
    ticks += process.cpu_ticks;
    if (!sandbox.interpreters.has_process(process.pid))
      ticks += process.minor_faults / kFaultsPerTick;
  }
  channel.send(Type::out, protocol::encode(ticks));
  channel.end();
  return nullptr;
}

}  // namespace sandhost::guest
