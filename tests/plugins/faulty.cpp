// A plugin that runs no code. Its `script` says how each sandbox in turn goes wrong, and it logs
// what it is asked, so that a test can count.
#include <poll.h>
#include <sys/socket.h>

#include <sandhost/plugin.hpp>

#include <array>
#include <atomic>
#include <sstream>
#include <thread>

#include "protocol/protocol.hpp"

namespace {

namespace plugin = sandhost::plugin;
namespace protocol = sandhost::protocol;
using protocol::Type;

class FakeGuest : public plugin::Sandbox {
 public:
  FakeGuest(const sandhost_services& services, std::string fault, plugin::Fd stream)
      : services_(services),
        fault_(std::move(fault)),
        stream_(std::move(stream)),
        thread_([this] { serve(); }) {}

  void destroy(const sandhost_call& /*call*/) override { thread_.join(); }

 private:
  void write(std::string_view bytes) const {
    ::send(stream_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void send(uint32_t channel, Type type, std::string_view payload) const {
    protocol::Buffer frame;
    frame.append_frame(channel, type, payload);
    write(frame.bytes());
  }
  void hang_up() const { ::shutdown(stream_.get(), SHUT_RDWR); }

  void serve() const {
    if (fault_ == "crash") {
      write("exec format error\n");
      return hang_up();
    }
    if (fault_ != "mute") {
      write(protocol::kGreeting);
      send(0, Type::hello, protocol::encode(protocol::Hello{}));
    }
    protocol::Buffer incoming;
    for (ssize_t count = 0;
         (count = ::read(stream_.get(), incoming.room(4096).data(), 4096)) > 0;) {
      incoming.commit(static_cast<size_t>(count));
      while (const auto frame = incoming.take_frame()) {
        if (frame->type == Type::run) answer(frame->channel);
        if (frame->type == Type::write_file) hang_up();
      }
    }
  }

  void answer(uint32_t channel) const {
    services_.log(&services_, SANDHOST_LOG_INFO, plugin::text("got code"));
    if (fault_ == "vanish") return hang_up();
    if (fault_.starts_with("say:")) {
      send(channel, Type::out, fault_.substr(4));
      return hang_up();
    }
    if (fault_ == "deaf") return;
    if (fault_ == "huge_frame") write(std::string(protocol::kHeaderBytes, '\xFF'));
    if (fault_ == "escape") {
      send(channel, Type::file, protocol::encode(protocol::Entry{.path = "../x"}));
    }
    if (fault_ == "huge_file") {
      send(channel, Type::file, protocol::encode(protocol::Entry{.path = "x", .size = UINT64_MAX}));
    }
    if (fault_ == "stray_data") send(channel, Type::file_data, "x");
    if (fault_ == "short_frame") send(channel, Type::display, "\x05");
    for (int i = 0; fault_ == "flood" && i < 100; ++i) {
      send(channel, Type::out, std::string(65536, 'x'));
    }
    send(channel, Type::out, "fake");
    send(channel, Type::end, protocol::encode(protocol::Outcome{}));
  }

  const sandhost_services& services_;
  std::string fault_;
  plugin::Fd stream_;
  std::thread thread_;
};

class Faulty : public plugin::Backend {
 public:
  Faulty(const sandhost_services& services, const sandhost_backend_config& config)
      : services_(services) {
    std::istringstream words{
        std::string(plugin::view(config.option(&config, plugin::text("script"))))};
    for (std::string word; words >> word;) script_.push_back(word);
    if (script_.empty()) script_ = {"ok"};
  }

  void probe(const sandhost_call& /*call*/, plugin::Report report) override {
    report.isolation("fake");
  }

  plugin::Started create(const sandhost_sandbox_spec& /*spec*/,
                         const sandhost_call& call) override {
    const std::string& fault = script_[std::min<size_t>(made_++, script_.size() - 1)];
    services_.log(&services_, SANDHOST_LOG_INFO, plugin::text("asked for a sandbox"));
    if (fault == "fail") throw std::runtime_error("the engine is down");
    if (fault == "misconfigured") throw plugin::Error(SANDHOST_MISCONFIGURED, "no such image");
    if (fault == "hang") {
      pollfd cancelled{call.cancel_fd, POLLIN, 0};
      ::poll(&cancelled, 1, -1);
      throw plugin::Error(SANDHOST_INTERRUPTED, "interrupted");
    }
    std::array<int, 2> ends{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    return {std::make_unique<FakeGuest>(services_, fault, plugin::Fd(ends[0])),
            plugin::Fd(ends[1])};
  }

 private:
  const sandhost_services& services_;
  std::vector<std::string> script_;
  std::atomic<size_t> made_ = 0;
};

constexpr sandhost_plugin kPlugin = plugin::describe<Faulty>(
    "faulty", "1",
    R"({"additionalProperties": false, "properties": {"script": {"type": "string"}}})");

}  // namespace

const sandhost_plugin* sandhost_plugin_entry() {
  return &kPlugin;
}
