// A plugin for tests, which runs no code and goes wrong on demand. It has two options.
//
// `script` has a word for each sandbox in turn, which says how that sandbox fails. The last word
// repeats. The plugin logs what it is asked, so that a test can count. If the first word is
// `replay`, the backend takes each request whole, and the other words follow as usual. The word
// `host_cpus` is no fault, and makes the backend claim that ability.
//
// `control` names a folder through which a test watches and stalls the plugin's calls. Each call
// appends its name to the file `calls` there. While the file NAME.hang exists, the call NAME blocks
// and ignores its cancel fd. While NAME.wait exists, it blocks until it is cancelled. The number in
// the file `revision` is the plugin's revision.
#include <poll.h>
#include <sys/socket.h>

#include <sandhost/plugin.hpp>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "protocol/protocol.hpp"
#include "protocol/resumption.hpp"

namespace {

namespace plugin = sandhost::plugin;
namespace protocol = sandhost::protocol;
using protocol::Type;

// The folder of the `control` option. Without the option, nothing is recorded and nothing stalls.
class ControlFolder {
 public:
  explicit ControlFolder(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void record(const std::string& event) const {
    if (!folder_.empty()) std::ofstream(folder_ / "calls", std::ios::app) << event + "\n";
  }

  // Records the call, and stalls as the folder says. Returns false if the call was cancelled.
  bool enter(const std::string& name, int cancel_fd = -1) const {
    record(name);
    while (has(name + ".hang")) ::poll(nullptr, 0, kPollMilliseconds);
    pollfd cancelled{cancel_fd, POLLIN, 0};
    while (has(name + ".wait")) {
      if (::poll(&cancelled, 1, kPollMilliseconds) > 0) return false;
    }
    return true;
  }

  void enter_or_throw(const std::string& name, const sandhost_call& call) const {
    if (!enter(name, call.cancel_fd)) throw plugin::Error(SANDHOST_INTERRUPTED, "interrupted");
  }

  uint64_t revision() const {
    uint64_t number = 0;
    if (!has("revision")) return number;
    enter("revision");
    std::ifstream(folder_ / "revision") >> number;
    return number;
  }

 private:
  static constexpr int kPollMilliseconds = 5;

  bool has(const std::string& file) const {
    std::error_code ignored;
    return !folder_.empty() && std::filesystem::exists(folder_ / file, ignored);
  }

  std::filesystem::path folder_;
};

// Speaks the guest's protocol on a thread, and misbehaves as its word of the script says.
class FakeGuest : public plugin::Sandbox {
 public:
  FakeGuest(const sandhost_services& services, const ControlFolder& control, std::string fault,
            std::string_view replayed, plugin::Fd stream)
      : services_(services),
        control_(control),
        fault_(std::move(fault)),
        replayed_(replayed),
        stream_(std::move(stream)),
        thread_([this] { serve(); }) {}

  void inspect(const sandhost_call& /*call*/, sandhost_sandbox_state& /*state*/) override {
    control_.enter("inspect");
  }

  plugin::Fd resume(const sandhost_call& /*call*/) override {
    throw plugin::Error(SANDHOST_UNAVAILABLE, "the engine is down");
  }

  void destroy(const sandhost_call& /*call*/) override {
    control_.enter("destroy");
    thread_.join();
  }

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
      protocol::Hello hello;
      if (fault_ == "resumable" || fault_ == "cut_at_ping")
        hello.resume_key.assign(protocol::kResumeKeyBytes, 'k');
      send(0, Type::hello, protocol::encode(hello));
    }
    protocol::Buffer incoming;
    incoming.append(replayed_);
    while (const auto frame = incoming.take_frame()) take(*frame);
    for (ssize_t count = 0;
         (count = ::read(stream_.get(), incoming.room(4096).data(), 4096)) > 0;) {
      incoming.commit(static_cast<size_t>(count));
      while (const auto frame = incoming.take_frame()) take(*frame);
    }
  }

  void take(const protocol::Frame& frame) const {
    if (frame.type == Type::run) answer(frame.channel);
    if (frame.type == Type::write_file) hang_up();
    if (frame.type == Type::ping && fault_ == "cut_at_ping") return hang_up();
    if (frame.type == Type::warm) {
      control_.record("warm " + protocol::decode<protocol::Language>(frame.payload).name);
    }
    if (frame.type == Type::warm || (frame.type == Type::ping && fault_ != "no_pong")) {
      send(frame.channel, Type::end, protocol::encode(protocol::Outcome{}));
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
      send(channel, Type::file, protocol::encode(protocol::FileEntry{.path = "../x"}));
    }
    if (fault_ == "huge_file") {
      send(channel, Type::file,
           protocol::encode(protocol::FileEntry{.path = "x", .size = UINT64_MAX}));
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
  const ControlFolder& control_;
  std::string fault_;
  // The frames of a whole request, or empty for a guest that reads them from its stream.
  std::string replayed_;
  plugin::Fd stream_;
  std::thread thread_;
};

std::string option(const sandhost_backend_config& config, std::string_view name) {
  return std::string(plugin::view(config.option(&config, plugin::text(name))));
}

class Faulty : public plugin::Backend {
 public:
  Faulty(const sandhost_services& services, const sandhost_backend_config& config)
      : services_(services), control_(option(config, "control")) {
    control_.enter("open");
    std::istringstream words(option(config, "script"));
    for (std::string word; words >> word;) script_.push_back(word);
    replays_ = !script_.empty() && script_.front() == "replay";
    if (replays_) script_.erase(script_.begin());
    if (script_.empty()) script_ = {"ok"};
  }
  ~Faulty() override { control_.enter("close"); }

  void collect(const sandhost_call& call, plugin::Sweep /*sweep*/) override {
    control_.enter_or_throw("collect", call);
  }

  uint64_t revision() override { return control_.revision(); }

  void probe(const sandhost_call& call, plugin::Report report) override {
    control_.enter_or_throw("probe", call);
    report.isolation("fake");
    if (script_.front() == "host_cpus") report.ability(SANDHOST_ABILITY_HOST_CPUS);
  }

  plugin::Started create(const sandhost_sandbox_spec& /*spec*/,
                         const sandhost_call& call) override {
    return start(call, {});
  }

  bool can_resume() noexcept override { return script_.front() == "cut_at_ping"; }

  uint64_t max_script_bytes() noexcept override { return replays_ ? 4096 : 0; }

  plugin::Started replay(const sandhost_sandbox_spec& /*spec*/, const sandhost_script& script,
                         const sandhost_call& call) override {
    return start(call, plugin::view(script.content));
  }

 private:
  plugin::Started start(const sandhost_call& call, std::string_view replayed) {
    const std::string& fault = script_[std::min<size_t>(made_++, script_.size() - 1)];
    services_.log(&services_, SANDHOST_LOG_INFO, plugin::text("asked for a sandbox"));
    control_.enter_or_throw("create", call);
    if (fault == "fail") throw std::runtime_error("the engine is down");
    if (fault == "misconfigured") throw plugin::Error(SANDHOST_MISCONFIGURED, "no such image");
    if (fault == "hang") {
      pollfd cancelled{call.cancel_fd, POLLIN, 0};
      ::poll(&cancelled, 1, -1);
      throw plugin::Error(SANDHOST_INTERRUPTED, "interrupted");
    }
    std::array<int, 2> ends{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    return {std::make_unique<FakeGuest>(services_, control_, fault, replayed, plugin::Fd(ends[0])),
            plugin::Fd(ends[1])};
  }

  const sandhost_services& services_;
  const ControlFolder control_;
  bool replays_ = false;
  std::vector<std::string> script_;
  std::atomic<size_t> made_ = 0;
};

constexpr sandhost_plugin kPlugin = plugin::describe<Faulty>("faulty", "1",
                                                             R"({"additionalProperties": false,
        "properties": {"script": {"type": "string"}, "control": {"type": "string"}}})");

}  // namespace

const sandhost_plugin* sandhost_plugin_entry() {
  return &kPlugin;
}
