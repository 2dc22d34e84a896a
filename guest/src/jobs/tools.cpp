// The `tools` job relays the calls that a run's code makes to its tools, and their answers.
// protocol/tool_calls.hpp describes both sides.
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "base/io.hpp"
#include "base/poller.hpp"
#include "jobs/job.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "jobs/tool_folder.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "protocol/tool_calls.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

// This many connections are kept ready, so that a client seldom waits for one.
constexpr int kSpareToolConnections = 2;

class ToolsJob : public GuestJob {
 public:
  ToolsJob(SandboxState& sandbox, const JobChannel& channel, const protocol::ToolFolder& wanted)
      : GuestJob(sandbox, channel), folder_(std::to_string(channel.id())) {
    free_reader_ = folder_.make_fifo("free");
    free_writer_ = folder_.open_for_writing("free");
    folder_.add_files(wanted);
    offer_connections();
    sandbox_.tool_folder = folder_.path();
  }

  ToolsJob(const ToolsJob&) = delete;
  ToolsJob& operator=(const ToolsJob&) = delete;
  // The next run's job may have begun already.
  ~ToolsJob() override {
    if (sandbox_.tool_folder == folder_.path()) sandbox_.tool_folder.clear();
  }

  void watch(Poller& poller) const override {
    for (const Connection& each : connections_) {
      if (channel_.has_room()) poller.want_read(each.calls);
      if (!each.unsent.empty()) poller.want_write(each.answers);
    }
  }

  void step(const Poller& poller) override {
    for (Connection& each : connections_) {
      send_answer(each);
      if (channel_.has_room() && poller.ready(each.calls)) relay_call(each);
    }
    connections_.remove_if([](const Connection& each) { return !each.calls; });
    offer_connections();
  }

  void input(std::string_view bytes) override {
    from_host_.append(bytes);
    channel_.acknowledge(bytes.size());
    while (const auto frame = from_host_.take_frame()) {
      for (Connection& each : connections_) {
        if (each.number == frame->channel) each.unsent.append(frame->payload);
      }
    }
  }

 private:
  struct Connection {
    char name;
    uint32_t number;
    Fd calls;
    // Holding this end keeps a write from failing, and what was written from being lost.
    Fd answers_reader;
    Fd answers;
    protocol::Buffer unsent{};
  };

  void offer_connections() {
    int offered = 0;
    ::ioctl(free_reader_.get(), FIONREAD, &offered);
    for (; offered < kSpareToolConnections && !unused_names_.empty(); ++offered) {
      const std::string name(1, unused_names_.back());
      connections_.push_back({name[0], ++last_number_, folder_.make_fifo(name + ".calls"),
                              folder_.make_fifo(name + ".answers"),
                              folder_.open_for_writing(name + ".answers")});
      unused_names_.pop_back();
      write_all(free_writer_.get(), name, "a connection for calls to tools");
    }
  }

  void relay_call(Connection& connection) {
    const std::string_view bytes = read_some(connection.calls);
    if (bytes.empty() && connection.calls) return;
    channel_.send(Type::out, protocol::encode(connection.number).append(bytes));
    if (!connection.calls) unused_names_ += connection.name;
  }

  static void send_answer(Connection& connection) {
    protocol::Buffer& unsent = connection.unsent;
    if (unsent.empty()) return;
    const ssize_t count = ::write(connection.answers.get(), unsent.bytes().data(), unsent.size());
    if (count < 0 && errno == EAGAIN) return;
    unsent.consume(count < 0 ? unsent.size() : static_cast<size_t>(count));
    unsent.trim(protocol::kChunkBytes);
  }

  // The FIFOs are closed after the folder has gone, so that no client opens one that has no writer.
  std::list<Connection> connections_;
  Fd free_reader_;
  Fd free_writer_;
  ToolCallFolder folder_;
  std::string unused_names_{protocol::kToolConnectionNames};
  uint32_t last_number_ = 0;
  protocol::Buffer from_host_;
};

}  // namespace

JobPtr start_tools(SandboxState& sandbox, const JobChannel& channel,
                   const protocol::ToolFolder& wanted) {
  sandbox.tool_folder.clear();
  return std::make_unique<ToolsJob>(sandbox, channel, wanted);
}

}  // namespace sandhost::guest
