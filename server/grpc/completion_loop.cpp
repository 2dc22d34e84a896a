#include "grpc/completion_loop.hpp"

#include <future>

namespace sandhost::server {

void CompletionLoop::start() {
  if (thread_.joinable()) return;
  thread_ = std::thread([this] {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      static_cast<CompletionTag*>(tag)->complete(ok);
      while (!deferred_.empty()) {
        for (const auto& work : std::exchange(deferred_, {})) work();
      }
    }
  });
}

void CompletionLoop::stop() {
  if (is_stopping_) return;
  start();
  // The loop shuts its own queue down, so no callback can be about to start an operation on it.
  call([this] {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    queue_->Shutdown();
  });
  thread_.join();
}

void CompletionLoop::post(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return;
  posted_.push_back(std::move(work));
  if (posted_.size() > 1) return;  // The alarm has already been set.
  alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC),
             alarm_tag_.arm([this](bool /*ok*/) { run_posted(); }));
}

void CompletionLoop::call(const std::function<void()>& work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(work);
  std::future<void> done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

void CompletionLoop::run_posted() {
  std::vector<std::function<void()>> due;
  {
    const std::scoped_lock lock(mutex_);
    due.swap(posted_);
  }
  for (const auto& work : due) work();
}

}  // namespace sandhost::server
