#include "event_loop.hpp"

#include <future>

namespace sandhost::server {

void EventLoop::start() {
  if (thread_.joinable()) return;
  thread_ = std::thread([this] {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) static_cast<Tag*>(tag)->complete(ok);
  });
}

void EventLoop::stop() {
  if (is_stopping_) return;
  start();
  // On the loop, so that nothing there is about to start an operation.
  call([this] {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    queue_->Shutdown();
  });
  thread_.join();
}

void EventLoop::post(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return;
  posted_.push_back(std::move(work));
  if (posted_.size() > 1) return;
  alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
             rung_.on([this](bool /*ok*/) { run_posted(); }));
}

void EventLoop::call(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

void EventLoop::run_posted() {
  std::vector<std::function<void()>> due;
  {
    const std::scoped_lock lock(mutex_);
    due.swap(posted_);
  }
  for (const auto& work : due) work();
}

}  // namespace sandhost::server
