#include "sandbox/command_relay.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <list>
#include <span>
#include <utility>

#include "base/error_text.hpp"
#include "link/greeting.hpp"
#include "posix/portability.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::detail {
namespace {

// New input replaces a command that is waiting, so a few can be under way at once.
constexpr size_t kMaxCommandsAtOnce = 3;
// This also counts the commands that have been given up, and that the plugin has not yet ended.
constexpr size_t kRelayLaneWidth = 8;
// Commands are this far apart, unless bulk data is waiting.
constexpr Duration kCommandSpacing = 50ms;
// On an engine that runs one command at a time, new input must wait for as long as a command does.
constexpr Duration kLoneCommandWait = 200ms;
constexpr Duration kLongestPollPause = 5s;
// A command gets at least this long beyond its wait.
constexpr Duration kShortestCommandLimit = 5s;
// A stream ends after this many failures in a row. One that cannot be resumed yet gets more tries.
constexpr unsigned kMaxFailures = 3;
constexpr unsigned kMaxFailuresAtStart = 7;
constexpr size_t kMostInputRoom = kMaxUploadBytes - 1024;
constexpr size_t kLeastInputRoom = 512;
// Replies may grow again after this many have been full, in case they were cut by chance.
constexpr unsigned kFullRepliesToGrow = 32;
constexpr size_t kReceiptFrameBytes = protocol::kHeaderBytes + sizeof(uint64_t);
constexpr size_t kIdleQueueBytes = 16384;

}  // namespace

// Serves one socket until either side ends it.
class CommandRelay::Stream {
 public:
  Stream(CommandRelay& relay, Fd socket, uint64_t number)
      : relay_(relay),
        terms_(relay.commands_->terms()),
        loop_(relay.plugin_->runtime.loop),
        lease_(relay.plugin_->config->lease),
        socket_(std::move(socket)),
        waker_(loop_),
        watcher_(
            loop_, socket_.get(), [this] { waker_.wake(); }, [this] { waker_.wake(); }),
        attempt_(number << 32),
        stage_(number == 0 ? Stage::open : Stage::awaiting_request) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Closing the fd would not end the stream if a fork of the embedder holds the socket too.
  ~Stream() { ::shutdown(socket_.get(), SHUT_RDWR); }

  Task<> run() {
    // The link writes its first bytes during this turn of the loop.
    co_await waker_.sleep_until(loop_.now());
    while (read_from_link()) {
      collect_replies();
      write_to_link();
      if (is_over_) break;
      if (loop_.now() >= next_command_time()) send_command();
      watcher_.want_read();
      co_await waker_.sleep_until(
          std::min(next_command_time(), commands_.empty() ? kNever : commands_.back().deadline));
    }
  }

 private:
  enum class Stage : uint8_t { awaiting_request, awaiting_reply, open };

  struct Command {
    BlockingCall<RelayOutput> call;
    uint64_t attempt;
    // The part of the host's stream that it carries, and where its part of the guest's begins.
    uint64_t input_start;
    uint64_t input_end;
    uint64_t output_start;
    size_t output_room;
    bool waits;
    Clock::time_point deadline;
  };

  // Returns false once the link has closed its end. The link bounds what it sends unconfirmed.
  bool read_from_link() {
    protocol::Buffer& buffer = input_.buffer();
    for (;;) {
      const std::span<char> room = buffer.room(4096);
      const ssize_t count = ::recv(socket_.get(), room.data(), room.size(), MSG_DONTWAIT);
      if (count == 0 || (count < 0 && errno != EAGAIN)) return false;
      if (count < 0) break;
      buffer.commit(static_cast<size_t>(count));
      note_traffic(static_cast<size_t>(count));
    }
    if (stage_ == Stage::awaiting_request && buffer.size() >= protocol::ResumeRequest::kBytes) {
      received_ = protocol::decode<protocol::ResumeRequest>(buffer.bytes()).received;
      buffer.consume(protocol::ResumeRequest::kBytes);
      stage_ = Stage::awaiting_reply;
    }
    return true;
  }

  void write_to_link() {
    if (!output_.empty())
      output_.consume(std::max<ssize_t>(send_some(socket_.get(), output_.bytes()), 0));
    if (!output_.empty()) watcher_.want_write();
    output_.trim(kIdleQueueBytes);
    input_.trim(kIdleQueueBytes);
  }

  // A lone receipt is a heartbeat or its answer, which even an idle sandbox has.
  void note_traffic(size_t bytes) {
    if (bytes > kReceiptFrameBytes) last_traffic_ = loop_.now();
  }

  Clock::time_point next_command_time() const {
    if (stage_ == Stage::awaiting_request || !output_.empty()) return kNever;
    const size_t unsent = input_.unsent().size();
    if (!commands_.empty()) {
      const Command& last = commands_.back();
      const bool may_replace = last.waits && !terms_.is_one_at_a_time &&
                               commands_.size() < kMaxCommandsAtOnce &&
                               input_position() + unsent > last.input_end;
      return may_replace ? last_sent_ + kCommandSpacing : kNever;
    }
    if (failures_ > 0) return last_ended_ + kCommandSpacing * (1 << failures_);
    if (unsent > 0 || was_reply_full_) return {};
    if (!terms_.is_one_at_a_time) return last_sent_ + kCommandSpacing;
    // Commands cannot wait here, so they thin out the longer that nothing happens.
    return last_ended_ + std::min<Clock::duration>(
                             {(last_ended_ - last_traffic_) / 4, lease_ / 12, kLongestPollPause});
  }

  uint64_t input_position() const { return input_base_ + input_.position(); }

  void send_command() {
    const bool is_starting = relay_.replies_ == 0;
    if (is_starting && terms_.kills_background) relay_.hold_guest();
    const bool starts_guest = is_starting && !terms_.kills_background;
    const std::string_view bytes = input_.unsent().substr(0, relay_.input_room_);
    // A command with bulk data neither waits nor is replaced, so that the data travels only once.
    const bool waits = stage_ == Stage::open && !was_reply_full_ &&
                       bytes.size() == input_.unsent().size() &&
                       bytes.size() <= relay_.commands_->inline_room(starts_guest);
    const Duration longest_wait =
        terms_.is_one_at_a_time ? kLoneCommandWait : std::min(terms_.max_command_time, lease_) / 2;
    const Duration wait = waits ? longest_wait : 0ms;
    protocol::RelayRequest request{.resume = {relay_.commands_->key(), ++attempt_, received_},
                                   .wait_ms = static_cast<uint32_t>(wait.count()),
                                   .max_reply_bytes = static_cast<uint32_t>(relay_.output_room_),
                                   .position = input_position(),
                                   .bytes = std::string(bytes)};
    last_sent_ = loop_.now();
    const auto deadline = last_sent_ + wait + std::max(lease_ / 4, kShortestCommandLimit);
    auto job = [sandbox = relay_.sandbox_, commands = relay_.commands_, asked = std::move(request),
                starts_guest, deadline](CancelToken& token) {
      const CallDeadline due{deadline, token.fd()};
      const RelayCommand command = commands->relay(asked, starts_guest);
      if (!command.upload.empty()) sandbox->upload(commands->request_path(), command.upload, due);
      return read_relay_output(sandbox->exec(command.line, due));
    };
    commands_.push_back(
        {.call = relay_.plugin_->runtime.blocking.start(relay_.lane_, waker_, std::move(job)),
         .attempt = attempt_,
         .input_start = input_position(),
         .input_end = input_position() + bytes.size(),
         .output_start = received_,
         .output_room = relay_.output_room_,
         .waits = waits,
         .deadline = deadline + AsyncPlugin::kReplyGrace});
  }

  // A command that has been replaced may still bring a reply, but its failure means nothing.
  void collect_replies() {
    while (!commands_.empty() && !is_over_) {
      const auto done =
          std::ranges::find_if(commands_, [](const Command& each) { return each.call.is_done(); });
      std::string failure;
      if (done != commands_.end()) {
        failure = finish(*done);
        if (done->attempt != attempt_) {
          commands_.erase(done);
          continue;
        }
      } else if (loop_.now() >= commands_.back().deadline) {
        failure = "the plugin did not return from a command in time";
      } else {
        return;
      }
      last_ended_ = loop_.now();
      if (!failure.empty()) note_failure(commands_.back(), failure);
      commands_.clear();
    }
  }

  // Returns why the command failed, or an empty string.
  std::string finish(Command& command) {
    RelayOutput output;
    try {
      output = command.call.take();
    } catch (const Error& error) {
      if (error.code() == ErrorCode::sandbox_lost) end(relay_.ending_ = error.what());
      return error.what();
    } catch (const std::exception& error) {
      return error.what();
    }
    if (relay_.replies_ == 0 && relay_.start_output_.empty())
      relay_.start_output_ = output.other_text;
    if (output.cut_at != 0) {
      // One cut may be chance, as when the command is killed. A limit cuts the next one too.
      if (std::exchange(relay_.was_cut_, true))
        relay_.output_room_ = std::min(relay_.output_room_, reply_room(output.cut_at));
      relay_.full_replies_ = 0;
      return "a command's output was cut at " + describe_size(output.cut_at);
    }
    if (!output.reply || output.reply->attempt != command.attempt)
      return with_engine_message("a command gave no reply", output.other_text);
    if (output.reply->resume.is_alive) {
      take_reply(command, *output.reply);
      return {};
    }
    // A guest that is killed with the first command can still answer that one.
    const bool may_be_killed =
        !terms_.kills_background && relay_.replies_ <= 1 && relay_.start_output_.empty();
    std::string why =
        std::string(relay_.replies_ > 0 ? "its guest has exited" : "the guest is not running") +
        (may_be_killed ? ". If the engine kills what a command leaves behind, the plugin must set "
                         "SANDHOST_EXEC_KILLS_BACKGROUND"
                       : "");
    if (relay_.replies_ > 0) end(relay_.ending_ = why);
    return why;
  }

  void take_reply(const Command& command, const protocol::RelayReply& reply) {
    ++relay_.replies_;
    relay_.was_cut_ = false;
    failures_ = 0;
    const uint64_t guest_has = reply.resume.received;
    if (stage_ == Stage::awaiting_reply) {
      output_.append(std::string(protocol::kGreeting) + protocol::encode(reply.resume));
      input_base_ = guest_has;
      stage_ = Stage::open;
    } else {
      // The command's bytes count as sent, and are kept until a later reply confirms them.
      const uint64_t sent = guest_has < command.input_start
                                ? guest_has
                                : std::max({guest_has, command.input_end, input_position()});
      input_.seek(sent - input_base_);
      input_.confirm(guest_has - input_base_);
    }
    const size_t known = std::min<uint64_t>(received_ - command.output_start, reply.bytes.size());
    output_.append(std::string_view(reply.bytes).substr(known));
    received_ += reply.bytes.size() - known;
    note_traffic(reply.bytes.size());

    relay_.input_room_ = std::min(4 * relay_.input_room_, kMostInputRoom);
    was_reply_full_ = reply.bytes.size() >= command.output_room;
    if (was_reply_full_ && ++relay_.full_replies_ % kFullRepliesToGrow == 0)
      relay_.output_room_ = std::min(2 * relay_.output_room_, reply_room(terms_.max_output_bytes));
  }

  // A command may have failed for its size, as on a slow connection or when the disk has no room
  // for an upload, so the next one is smaller.
  void note_failure(const Command& command, const std::string& why) {
    relay_.plugin_->runtime.log(LogLevel::debug, "backend {}: a command failed: {}",
                                relay_.plugin_->backend.name, quote(why));
    if (const size_t carried = command.input_end - command.input_start; carried > kLeastInputRoom)
      relay_.input_room_ = std::max(carried / 4, kLeastInputRoom);
    if (loop_.now() + AsyncPlugin::kReplyGrace >= command.deadline)
      relay_.output_room_ = reply_room(relay_.output_room_ / 2);
    const bool can_resume = relay_.replies_ > 0;
    if (++failures_ < (can_resume ? kMaxFailures : kMaxFailuresAtStart)) return;
    end(can_resume || relay_.start_output_.empty() ? why : relay_.start_output_ + " (" + why + ")");
  }

  // The link shows the text that comes before a greeting. After one, it would take text for frames.
  void end(const std::string& why) {
    if (std::exchange(is_over_, true)) return;
    if (stage_ != Stage::open || received_ == 0) output_.append(why);
  }

  CommandRelay& relay_;
  const EngineTerms& terms_;
  Loop& loop_;
  const Duration lease_;
  const Fd socket_;
  Waker waker_;
  FdWatcher watcher_;
  // A stream's numbers are all above those of the streams before it.
  uint64_t attempt_;
  Stage stage_;
  bool is_over_ = false;

  // The queue's positions count from `input_base_` in the host's stream.
  protocol::SendQueue input_{true};
  uint64_t input_base_ = 0;
  // The bytes that the link has yet to take, and where they end in the guest's stream.
  protocol::Buffer output_;
  uint64_t received_ = 0;

  // The newest command is last.
  std::list<Command> commands_;
  bool was_reply_full_ = false;
  unsigned failures_ = 0;
  Clock::time_point last_sent_;
  Clock::time_point last_ended_;
  Clock::time_point last_traffic_;
};

CommandRelay::CommandRelay(std::shared_ptr<AsyncPlugin> plugin,
                           std::shared_ptr<SandboxHandle> sandbox,
                           std::shared_ptr<const ShellCommands> commands)
    : plugin_(std::move(plugin)),
      sandbox_(std::move(sandbox)),
      commands_(std::move(commands)),
      lane_(kRelayLaneWidth),
      input_room_(kMostInputRoom),
      output_room_(reply_room(commands_->terms().max_output_bytes)) {}

Fd CommandRelay::open_stream() {
  if (!ending_.empty()) throw Error(ErrorCode::sandbox_lost, ending_);
  SocketPair sockets = make_bulk_socket_pair();
  plugin_->runtime.spawn(serve(shared_from_this(), std::move(sockets.far), streams_++));
  return std::move(sockets.near);
}

Task<> CommandRelay::serve(std::shared_ptr<CommandRelay> relay, Fd socket, uint64_t number) {
  try {
    Stream stream(*relay, std::move(socket), number);
    co_await stream.run();
  } catch (const std::exception& error) {
    // The host is short of memory, fds or threads. The link sees its stream end, and asks again.
    relay->plugin_->runtime.log(LogLevel::warning, "backend {}: cannot run a command: {}",
                                relay->plugin_->backend.name, error.what());
  }
}

void CommandRelay::hold_guest() {
  if (holder_ && !holder_->is_done()) return;
  // The start's own words explain more than those of a command that has merely not found the guest.
  if (std::string said = holder_ ? holder_->take() : ""; !said.empty()) start_output_ = said;
  auto job = [sandbox = sandbox_, commands = commands_](CancelToken& token) -> std::string {
    try {
      const CallDeadline due{Clock::now() + commands->terms().max_command_time, token.fd()};
      return read_relay_output(sandbox->exec(commands->start(), due)).other_text;
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  holder_.emplace(plugin_->runtime.blocking.start(lane_, std::move(job)));
}

}  // namespace sandhost::detail
