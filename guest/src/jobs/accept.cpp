// Joins the next connection to the proxy's port to a channel, and says which program made it
// and which run or command that program belongs to.
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "jobs/job.hpp"

namespace sandhost::guest {
namespace {

// A process carries its job's channel in its soft RLIMIT_RSS, as a distance below this ceiling.
// Linux and gVisor ignore that limit, and unlike a parent or a session it survives a daemon's
// forks.
rlim_t mark_ceiling(const rlimit& limit) {
  return std::min(limit.rlim_max, rlim_t{1} << 62);
}

// Zero if the process has gone, or has changed the limit.
uint32_t job_of(pid_t pid) {
  rlimit limit{};
  if (pid == 0 || ::prlimit(pid, RLIMIT_RSS, nullptr, &limit) < 0) return 0;
  const rlim_t distance = mark_ceiling(limit) - limit.rlim_cur;
  return distance <= UINT32_MAX ? static_cast<uint32_t>(distance) : 0;
}

// A thread has no limits of its own. One that an earlier cell left connects from 127.0.0.1 plus
// that cell's channel, which drivers/python/threads.py arranges.
uint32_t job_of_thread(const sockaddr_in& peer) {
  return ntohl(peer.sin_addr.s_addr) - INADDR_LOOPBACK;
}

uint64_t port_in(const std::string& address) {
  return to_number(std::string_view(address).substr(address.find(':') + 1), 16);
}

// The IPv4 address, which is also the last word of a mapped IPv6 one.
uint64_t address_in(const std::string& address) {
  constexpr size_t kDigits = 8;
  const size_t end = std::max(address.find(':'), kDigits);
  return to_number(std::string_view(address).substr(end - kDigits, kDigits), 16);
}

// As a link in /proc/PID/fd reads.
std::string socket_from(const sockaddr_in& peer) {
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string& line : split(read_whole(table), '\n')) {
      const Strings fields = split(line, ' ');
      const bool is_it = fields.size() > 9 && port_in(fields[1]) == ntohs(peer.sin_port) &&
                         address_in(fields[1]) == peer.sin_addr.s_addr &&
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

struct Peer {
  pid_t pid = 0;
  // The process's own program, then its ancestors'.
  Strings programs;
};

// The peer is the eldest process that holds the socket, so that handing the socket to another
// program gains nothing.
Peer find_peer(const sockaddr_in& address, const Sandbox& sandbox) {
  const std::string socket = socket_from(address);
  const std::vector<ProcessInfo> all = descendants();
  auto each = std::ranges::find_if(
      all, [&](const ProcessInfo& process) { return holds(process.pid, socket); });
  Peer peer{.pid = each == all.end() ? 0 : each->pid};
  for (; each != all.end(); each = std::ranges::find(all, each->parent, &ProcessInfo::pid)) {
    const std::string path = read_link(AT_FDCWD, "/proc/" + std::to_string(each->pid) + "/exe");
    peer.programs.push_back(path);
    for (auto [alias, end] = sandbox.aliases.equal_range(path); alias != end; ++alias)
      peer.programs.push_back(protocol::kAliasMark + alias->second);
  }
  return peer;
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
      report_job();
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
    const Peer found = find_peer(peer, sandbox_);
    holder_ = found.pid;
    thread_job_ = job_of_thread(peer);
    channel_.send(Type::peer, protocol::encode(found.programs));
    report_job();
  }

  // An interpreter's connection can be kept alive from one cell to the next, so this is asked again
  // before each read.
  void report_job() {
    const uint32_t job = thread_job_ ? thread_job_ : job_of(holder_);
    if (job != 0 && job != std::exchange(job_, job))
      channel_.send(Type::owner, protocol::encode(job));
  }

  Fd socket_;
  pid_t holder_ = 0;
  uint32_t thread_job_ = 0;
  uint32_t job_ = 0;
  InputFeed feed_;
  bool has_read_all_ = false;
};

}  // namespace

void mark_with_job(const Sandbox& sandbox, const Channel& channel, pid_t pid) {
  rlimit limit{};
  if (!sandbox.proxy_listener || ::prlimit(pid, RLIMIT_RSS, nullptr, &limit) < 0) return;
  limit.rlim_cur = mark_ceiling(limit) - channel.id();
  ::prlimit(pid, RLIMIT_RSS, &limit, nullptr);
}

JobPtr start_accept(Sandbox& sandbox, const Channel& channel) {
  return std::make_unique<AcceptJob>(sandbox, channel);
}

}  // namespace sandhost::guest
