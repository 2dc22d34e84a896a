// A sandhost plugin whose sandboxes are made by bwrap. Sessions, files, plots, pools and policy
// come from the host. <sandhost/plugin.h> is the contract.
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <sandhost/guest.hpp>
#include <sandhost/plugin.hpp>

#include <array>
#include <csignal>
#include <iterator>
#include <sstream>
#include <system_error>
#include <thread>

namespace {

namespace plugin = sandhost::plugin;
using Words = std::vector<std::string>;

constexpr std::string_view kOptionsSchema = R"({
  "additionalProperties": false,
  "properties": {
    "bwrap": {"type": "string", "format": "path", "description": "Default: /usr/bin/bwrap"}
  }
})";

// These arguments give bwrap's sandbox a read-only system, and copy the guest in from fd 3.
constexpr const char* kConfinement = R"(
  --unshare-all --new-session --die-with-parent --as-pid-1
  --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
  --ro-bind-try /etc/alternatives /etc/alternatives --ro-bind-try /etc/hosts /etc/hosts
  --ro-bind-try /etc/matplotlibrc /etc/matplotlibrc
  --proc /proc --dev /dev --tmpfs /tmp --tmpfs /workspace --chdir /workspace
  --perms 0555 --file 3 /sandhost-guest --remount-ro /)";

// A sandbox is one bwrap process. It starts with `stream` as its standard streams, the guest's
// executable on fd 3, and no environment.
class BubblewrapSandbox : public plugin::Sandbox {
 public:
  BubblewrapSandbox(Words command, const plugin::Fd& stream, const std::string& guest) {
    std::vector<char*> words(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
    posix_spawn_file_actions_t actions{};
    ::posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3; ++fd) ::posix_spawn_file_actions_adddup2(&actions, stream.get(), fd);
    ::posix_spawn_file_actions_addopen(&actions, 3, guest.c_str(), O_RDONLY, 0);
    ::posix_spawn_file_actions_addclosefrom_np(&actions, 4);
    const int error =
        ::posix_spawn(&pid_, words[0], &actions, nullptr, words.data(), &words.back());
    ::posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category(), command[0]);
  }

  // The host has closed the stream, so the guest is exiting, and that ends its whole pid namespace.
  void destroy(const sandhost_call& /*call*/) override {
    for (int waited_ms = 0; ::waitpid(pid_, nullptr, WNOHANG) == 0; ++waited_ms) {
      if (waited_ms == 5000) ::kill(pid_, SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  pid_t pid_ = 0;
};

class BubblewrapBackend : public plugin::Backend {
 public:
  BubblewrapBackend(const sandhost_services& /*services*/, const sandhost_backend_config& config)
      : bwrap_(plugin::view(config.option(&config, plugin::text("bwrap")))),
        guest_(plugin::view(config.guest_path)) {
    if (bwrap_.empty()) bwrap_ = "/usr/bin/bwrap";
  }

  void probe(const sandhost_call& /*call*/, plugin::Report report) override {
    if (::access(bwrap_.c_str(), X_OK) != 0) {
      throw plugin::Error(SANDHOST_MISCONFIGURED, "install bubblewrap, or set the option `bwrap`");
    }
    report.isolation("namespaces");
    for (const char* ability : {SANDHOST_ABILITY_LOOPBACK, SANDHOST_ABILITY_TERMINAL,
                                SANDHOST_ABILITY_OWN_ROOT, SANDHOST_ABILITY_OWN_PIDS}) {
      report.ability(ability);
    }
    report.enforces("memory", "measured by the guest");
    report.enforces("disk", "measured by the guest");
    report.enforces("processes", "RLIMIT_NPROC");
  }

  plugin::Started create(const sandhost_sandbox_spec& spec,
                         const sandhost_call& /*call*/) override {
    Words command;
    if (::geteuid() == 0) {
      command = {"/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"};
    }
    command.push_back(bwrap_);
    std::istringstream confinement(kConfinement);
    command.insert(command.end(), std::istream_iterator<std::string>(confinement), {});
    plugin::GuestCommand guest("/sandhost-guest");
    guest.seal()
        .watch_memory(spec.memory_bytes)
        .watch_disk(spec.disk_bytes)
        .processes(spec.processes);
    command.insert(command.end(), guest.arguments().begin(), guest.arguments().end());

    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    plugin::Fd host_end(ends[0]);
    const plugin::Fd guest_end(ends[1]);
    return {std::make_unique<BubblewrapSandbox>(std::move(command), guest_end, guest_),
            std::move(host_end)};
  }

 private:
  std::string bwrap_;
  std::string guest_;
};

}  // namespace

const sandhost_plugin* sandhost_plugin_entry() {
  static constexpr auto kPlugin =
      plugin::describe<BubblewrapBackend>("bubblewrap", "1.0", kOptionsSchema);
  return &kPlugin;
}
