#include "runtime/loop.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "posix/portability.hpp"
#include "runtime/bulk_pacer.hpp"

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

std::thread start_thread_without_signals(Callback body) {
  const BlockedSignals blocked;
  return std::thread(std::move(body));
}

struct Loop::AsioObjects {
  asio::io_context context{1};
  asio::executor_work_guard<Executor> work{context.get_executor()};
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer{context};
};

Loop::Loop(Mode mode)
    : asio_(std::make_unique<AsioObjects>()),
      pacer_(std::make_unique<BulkPacer>(*this, count_usable_cpus())) {
  if (mode == Mode::manual) {
    fake_now_ = Clock::now();
    is_loop_thread = true;
    return;
  }
  thread_ = start_thread_without_signals([this] {
    is_loop_thread = true;
    asio_->context.run();
  });
}

Loop::~Loop() {
  asio_->context.stop();
  if (fake_now_) {
    is_loop_thread = false;
  } else {
    thread_.join();
  }
}

void Loop::run_ready() {
  do {
    fire_timers();
  } while (asio_->context.poll() > 0);
}

void Loop::advance(Clock::duration length) {
  const auto target = now() + length;
  for (run_ready(); now() < target; run_ready()) {
    fake_now_ = schedule_.empty() ? target : std::min(target, schedule_.begin()->first);
  }
}

void Loop::post(Callback callback) {
  asio::post(asio_->context, std::move(callback));
}

bool Loop::needs_arming() const {
  return !fake_now_ && !schedule_.empty() && schedule_.begin()->first < armed_for_;
}

// Setting the kernel's timer is slow in a virtual machine, so the running callback finishes first.
void Loop::arm_soon() {
  if (!needs_arming() || std::exchange(is_arming_posted_, true)) return;
  post([this] {
    is_arming_posted_ = false;
    arm();
  });
}

void Loop::arm() {
  if (!needs_arming()) return;
  armed_for_ = schedule_.begin()->first;
  asio_->timer.expires_at(armed_for_);
  asio_->timer.async_wait([this](const boost::system::error_code& cancelled) {
    if (!cancelled) fire_timers();
  });
}

void Loop::fire_timers() {
  const auto time = now();
  while (!schedule_.empty() && schedule_.begin()->first <= time) {
    Timer& due = *schedule_.begin()->second;
    due.cancel();
    // The callback is copied because it may destroy its timer.
    const Callback callback = due.callback_;
    callback();
  }
  armed_for_ = kNever;
  arm();
}

void Timer::set(Clock::time_point time) {
  assert_on_loop();
  cancel();
  if (time == kNever) return;
  entry_ = loop_.schedule_.emplace(time, this);
  loop_.arm_soon();
}

void Timer::cancel() {
  if (entry_) loop_.schedule_.erase(*entry_);
  entry_.reset();
}

struct FdWatcher::Registration {
  Descriptor descriptor;
  std::array<Callback, 2> callbacks;
  std::array<bool, 2> wanted{};
};

FdWatcher::FdWatcher(Loop& loop, int fd, Callback on_readable, Callback on_writable)
    : registration_(new Registration{Descriptor(loop.asio_->context, fd),
                                     {std::move(on_readable), std::move(on_writable)}}) {}

FdWatcher::~FdWatcher() {
  registration_->descriptor.release();
}

void FdWatcher::want(size_t direction) {
  if (std::exchange(registration_->wanted.at(direction), true)) return;
  registration_->descriptor.async_wait(
      direction == 0 ? Descriptor::wait_read : Descriptor::wait_write,
      [shared = registration_, direction](const boost::system::error_code&) {
        shared->wanted.at(direction) = false;
        if (shared->descriptor.is_open()) shared->callbacks.at(direction)();
      });
}

}  // namespace sandhost::detail
