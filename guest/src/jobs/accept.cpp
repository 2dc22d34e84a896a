// The `accept` job relays one connection from the code to the host's proxy. It also tells the host
// which program made the connection, and which run or command that program belongs to.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "base/poller.hpp"
#include "jobs/job.hpp"
#include "jobs/job_tags.hpp"
#include "jobs/proxy_client.hpp"
#include "jobs/sandbox_state.hpp"
#include "jobs/start.hpp"
#include "posix/fd.hpp"
#include "protocol/codec.hpp"
#include "protocol/protocol.hpp"
#include "stream/input_forwarder.hpp"
#include "stream/job_channel.hpp"

namespace sandhost::guest {
namespace {

class AcceptJob : public GuestJob {
 public:
  using GuestJob::GuestJob;

  void watch(Poller& poller) const override {
    if (!socket_) return poller.want_read(sandbox_.proxy_listener);
    forwarder_.watch(poller, socket_);
    if (channel_.has_room() && !has_read_all_) poller.want_read(socket_);
  }

  void step(const Poller& poller) override {
    if (!socket_) return poller.ready(sandbox_.proxy_listener) ? accept() : void();
    const bool has_written_all = forwarder_.flush(socket_, channel_);
    if (has_written_all) ::shutdown(socket_.get(), SHUT_WR);
    if (poller.ready(socket_) && channel_.has_room() && !has_read_all_) {
      report_job();
      const ssize_t count = channel_.send_from(Type::out, socket_.get());
      if (count < 0 && errno != EAGAIN) return channel_.end();
      has_read_all_ = count == 0;
      // An empty frame tells the host that the client has shut down its sending side.
      if (has_read_all_) channel_.send(Type::out);
    }
    if (forwarder_.has_failed() || (has_written_all && has_read_all_)) channel_.end();
  }

  void input(std::string_view bytes) override { forwarder_.add(bytes); }
  void input_end() override { forwarder_.end(); }

 private:
  void accept() {
    sockaddr_in peer{};
    socklen_t length = sizeof peer;
    socket_ = Fd(::accept4(sandbox_.proxy_listener.get(), reinterpret_cast<sockaddr*>(&peer),
                           &length, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket_) return;
    const int on = 1;
    ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const ProxyClient found = find_proxy_client(peer, sandbox_);
    client_pid_ = found.pid;
    thread_job_ = job_of_thread(peer);
    channel_.send(Type::peer, protocol::encode(found.programs));
    report_job();
  }

  // An interpreter can keep a connection alive from one cell to the next, so the owner is checked
  // again before each read.
  void report_job() {
    const uint32_t job = thread_job_ ? thread_job_ : job_of_process(client_pid_);
    if (job != 0 && job != std::exchange(job_, job))
      channel_.send(Type::owner, protocol::encode(job));
  }

  Fd socket_;
  pid_t client_pid_ = 0;
  uint32_t thread_job_ = 0;
  uint32_t job_ = 0;
  InputForwarder forwarder_;
  bool has_read_all_ = false;
};

}  // namespace

JobPtr start_accept(SandboxState& sandbox, const JobChannel& channel) {
  return std::make_unique<AcceptJob>(sandbox, channel);
}

}  // namespace sandhost::guest
