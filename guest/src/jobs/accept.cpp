// Joins the next connection to the proxy's port to a channel, and says which program made it.
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "jobs/job.hpp"

namespace sandhost::guest {
namespace {

uint64_t port_in(const std::string& address) {
  return to_number(std::string_view(address).substr(address.find(':') + 1), 16);
}

// As a link in /proc/PID/fd reads.
std::string socket_from(uint16_t port) {
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string& line : split(read_whole(table), '\n')) {
      const Strings fields = split(line, ' ');
      const bool is_it = fields.size() > 9 && port_in(fields[1]) == port &&
                         port_in(fields[2]) == protocol::kProxyPort;
      if (is_it && fields[9] != "0") return "socket:[" + fields[9] + "]";
    }
  }
  return "none";
}

bool holds(pid_t pid, const std::string& socket) {
  const Fd folder(
      ::open(("/proc/" + std::to_string(pid) + "/fd").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return std::ranges::any_of(list_folder(*folder), [&](const std::string& fd) {
    return read_link(*folder, fd) == socket;
  });
}

// The eldest that holds the socket, so that handing it to another program gains nothing. Then its
// ancestors.
Strings programs_behind(uint16_t port, const Sandbox& sandbox) {
  const std::string socket = socket_from(port);
  const std::vector<ProcessInfo> all = descendants();
  Strings paths;
  for (auto each = std::ranges::find_if(
           all, [&](const ProcessInfo& process) { return holds(process.pid, socket); });
       each != all.end(); each = std::ranges::find(all, each->parent, &ProcessInfo::pid)) {
    const std::string path = read_link(AT_FDCWD, "/proc/" + std::to_string(each->pid) + "/exe");
    paths.push_back(path);
    for (auto [alias, end] = sandbox.aliases.equal_range(path); alias != end; ++alias)
      paths.push_back(alias->second);
  }
  return paths;
}

class AcceptJob : public Job {
 public:
  using Job::Job;

  void watch(Poller& poller) const override {
    if (!socket_) return poller.want_read(sandbox_.proxy_listener);
    feed_.watch(poller, socket_);
    if (channel_.has_room() && !has_read_all_) poller.want_read(socket_);
  }

  void step(const Poller& poller) override {
    if (!socket_) return poller.ready(sandbox_.proxy_listener) ? accept() : void();
    const bool has_written_all = feed_.flush(socket_, channel_);
    if (has_written_all) ::shutdown(*socket_, SHUT_WR);
    if (poller.ready(socket_) && channel_.has_room() && !has_read_all_) {
      const ssize_t count = channel_.send_from(Type::out, *socket_);
      if (count < 0 && errno != EAGAIN) return channel_.end();
      has_read_all_ = count == 0;
      if (has_read_all_) channel_.send(Type::out);
    }
    if (feed_.has_failed() || (has_written_all && has_read_all_)) channel_.end();
  }

  void input(std::string_view bytes) override { feed_.add(bytes); }
  void input_end() override { feed_.end(); }

 private:
  void accept() {
    sockaddr_in peer{};
    socklen_t length = sizeof peer;
    socket_ = Fd(::accept4(*sandbox_.proxy_listener, reinterpret_cast<sockaddr*>(&peer), &length,
                           SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket_) return;
    const int on = 1;
    ::setsockopt(*socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    channel_.send(Type::peer, protocol::encode(programs_behind(ntohs(peer.sin_port), sandbox_)));
  }

  Fd socket_;
  InputFeed feed_;
  bool has_read_all_ = false;
};

}  // namespace

JobPtr start_accept(Sandbox& sandbox, const Channel& channel) {
  return std::make_unique<AcceptJob>(sandbox, channel);
}

}  // namespace sandhost::guest
