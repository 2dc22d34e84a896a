#include "runtime/workers.hpp"

#include <system_error>

namespace sandhost::detail {
namespace {

constexpr size_t kMaxThreads = 64;

struct HandOver : std::suspend_always {
  void await_suspend(std::coroutine_handle<> caller) const {
    workers->submit([self = *this, caller] {
      try {
        (*self.job)();
      } catch (...) {
        *self.failure = std::current_exception();
      }
      self.loop->post([caller] { caller.resume(); });
    });
  }
  Workers* workers;
  Loop* loop;
  const Callback* job;
  std::exception_ptr* failure;
};

}  // namespace

Workers::~Workers() {
  {
    // No thread ends before the last job: a plugin's child may be set to die with its thread.
    std::unique_lock lock(mutex_);
    rested_.wait(lock, [this] { return jobs_.empty() && idle_ == threads_.size(); });
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::submit(Callback job) {
  {
    const std::scoped_lock lock(mutex_);
    try {
      if (jobs_.size() >= idle_ && threads_.size() < kMaxThreads) {
        threads_.push_back(start_thread_without_signals([this] { work(); }));
      }
    } catch (const std::system_error&) {
      if (threads_.empty()) throw;
    }
    jobs_.push_back(std::move(job));
  }
  wanted_.notify_one();
}

Task<> Workers::run(Callback job) {
  std::exception_ptr failure;
  const HandOver hand_over{{}, this, &loop_, &job, &failure};
  co_await hand_over;
  if (failure) std::rethrow_exception(failure);
}

bool Workers::is_idle() {
  const std::scoped_lock lock(mutex_);
  return jobs_.empty() && idle_ == threads_.size();
}

void Workers::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    ++idle_;
    rested_.notify_one();
    wanted_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    --idle_;
    if (jobs_.empty()) return;
    const Callback job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace sandhost::detail
