#include "runtime/loop.hpp"

#include <array>
#include <csignal>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

namespace sandhost::detail {
namespace {

namespace asio = boost::asio;
using Executor = asio::io_context::executor_type;
using Descriptor = asio::posix::basic_stream_descriptor<Executor>;

class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_quiet_thread(Callback body) {
  const BlockedSignals blocked;
  return std::thread(std::move(body));
}

struct Loop::Asio {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> work{context.get_executor()};
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer{context};
};

Loop::Loop()
    : asio_(std::make_unique<Asio>()),
      thread_(start_quiet_thread([this] { asio_->context.run(); })) {}

Loop::~Loop() {
  asio_->context.stop();
  thread_.join();
}

void Loop::post(Callback callback) {
  asio::post(asio_->context, std::move(callback));
}

void Loop::arm() {
  if (schedule_.empty() || schedule_.begin()->first >= armed_for_) return;
  armed_for_ = schedule_.begin()->first;
  asio_->timer.expires_at(armed_for_);
  asio_->timer.async_wait([this](const boost::system::error_code& cancelled) {
    if (!cancelled) fire_timers();
  });
}

void Loop::fire_timers() {
  const auto now = Clock::now();
  while (!schedule_.empty() && schedule_.begin()->first <= now) {
    Timer& due = *schedule_.begin()->second;
    due.cancel();
    const Callback callback = due.callback_;  // It may destroy its timer.
    callback();
  }
  armed_for_ = kNever;
  arm();
}

void Timer::set(Clock::time_point time) {
  cancel();
  if (time == kNever) return;
  entry_ = loop_.schedule_.emplace(time, this);
  loop_.arm();
}

void Timer::cancel() {
  if (entry_) loop_.schedule_.erase(*entry_);
  entry_.reset();
}

struct Watch::State {
  Descriptor descriptor;
  std::array<Callback, 2> callbacks;
  std::array<bool, 2> wanted{};
};

Watch::Watch(Loop& loop, int fd, Callback on_readable, Callback on_writable)
    : state_(new State{Descriptor(loop.asio_->context, fd),
                       {std::move(on_readable), std::move(on_writable)}}) {}

Watch::~Watch() {
  state_->descriptor.release();
}

void Watch::want(size_t direction) {
  if (std::exchange(state_->wanted.at(direction), true)) return;
  state_->descriptor.async_wait(direction == 0 ? Descriptor::wait_read : Descriptor::wait_write,
                                [state = state_, direction](const boost::system::error_code&) {
                                  state->wanted.at(direction) = false;
                                  if (state->descriptor.is_open()) state->callbacks.at(direction)();
                                });
}

}  // namespace sandhost::detail
