// How the calls of <sandhost/asio.hpp> wait. Nothing here is public.
#pragma once

#include <sandhost/operation.hpp>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/associated_executor.hpp>
#include <boost/asio/compose.hpp>
#include <boost/asio/execution_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/system_executor.hpp>

#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace sandhost::detail {

// Guards the timers of one I/O context that other threads use. A context's destructor empties its
// timer queues without a lock, so those threads must be shut out first.
class TimerGuard : public boost::asio::execution_context::service {
 public:
  static inline boost::asio::execution_context::id id;

  explicit TimerGuard(boost::asio::execution_context& context) : service(context) {}

  // Calls `use` under the lock, unless the context is being destroyed.
  template <class Use>
  void unless_closed(const Use& use) {
    const std::scoped_lock lock(mutex_);
    if (!is_closed_) use();
  }

 private:
  void shutdown() override {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }

  std::mutex mutex_;
  bool is_closed_ = false;
};

// Turns a call from another thread into an Asio wait. A timer does this without an fd: the timer
// never expires by itself, and that thread makes it expire.
class EventWaiter {
 public:
  explicit EventWaiter(const boost::asio::any_io_executor& executor)
      : timer_(executor), guard_(boost::asio::use_service<TimerGuard>(executor.context())) {
    set_expiry(Timer::time_point::max());
  }

  // Ends the wait, whether or not it has begun. Any thread may call this.
  void wake() { set_expiry(Timer::time_point()); }

  // Makes the next wait last until the operation's event holds.
  void follow(const Operation& operation, Operation::Event event) {
    subscription_.reset();
    set_expiry(Timer::time_point::max());
    subscription_ = operation.when(event, [this] { wake(); });
  }

  // `waiter` is a copy, which keeps it alive if another thread completes the wait at once.
  template <class Handler>
  static void async_wait(std::shared_ptr<EventWaiter> waiter, Handler& handler) {
    waiter->guard_.unless_closed([&] { waiter->timer_.async_wait(std::move(handler)); });
  }

 private:
  using Timer = boost::asio::steady_timer;

  void set_expiry(Timer::time_point time) {
    guard_.unless_closed([&] { timer_.expires_at(time); });
  }

  Timer timer_;
  // The guard is made after the timer's own services, because Asio shuts the newest down first.
  TimerGuard& guard_;
  // The subscription is last, so that its callback is gone before the timer is.
  std::shared_ptr<void> subscription_;
};

// Makes a waiter on `executor`, or else on the handler's own.
template <class Handler>
std::shared_ptr<EventWaiter> make_waiter(const Handler& /*handler*/,
                                         const boost::asio::any_io_executor& executor) {
  return std::make_shared<EventWaiter>(executor);
}

template <class Handler>
std::shared_ptr<EventWaiter> make_waiter(const Handler& handler) {
  using Executor = boost::asio::associated_executor_t<Handler>;
  static_assert(!std::is_same_v<Executor, boost::asio::system_executor>,
                "this handler would run on one of Asio's own threads; give it an executor with "
                "boost::asio::bind_executor");
  if constexpr (std::is_constructible_v<boost::asio::any_io_executor, Executor>) {
    return std::make_shared<EventWaiter>(boost::asio::get_associated_executor(handler));
  } else {
    // The executor of use_future has no I/O context for the timer.
    return std::make_shared<EventWaiter>(boost::asio::system_executor());
  }
}

// The signature of a handler whose arguments are the members of a tuple.
template <class Values>
struct SignatureOf;
template <class... Value>
struct SignatureOf<std::tuple<Value...>> {
  using Type = void(Value...);
};

template <class Self, class... Value>
void complete(Self& self, std::tuple<Value...> values) {
  std::apply([&self](Value&... each) { self.complete(std::move(each)...); }, values);
}

// Calls `work`, and returns a tuple of its exception and, unless that is void, its value.
template <class Work>
auto outcome_of(const Work& work) {
  using Value = std::invoke_result_t<const Work&>;
  using Values = std::conditional_t<std::is_void_v<Value>, std::tuple<std::exception_ptr>,
                                    std::tuple<std::exception_ptr, Value>>;
  Values values;
  try {
    if constexpr (std::is_void_v<Value>) {
      work();
    } else {
      std::get<1>(values) = work();
    }
  } catch (...) {
    std::get<0>(values) = std::current_exception();
  }
  return values;
}

// Waits for an event, then completes with the tuple that `finish` returns. A cancelled wait
// completes at once with `if_cancelled`. If there is no such tuple, it cancels the operation and
// goes on waiting.
template <class Handle, class Finish, class Token, class... Executor>
auto when(Handle operation, Operation::Event event, Finish finish,
          std::optional<std::invoke_result_t<Finish&, Operation&>> if_cancelled, Token&& token,
          const Executor&... executor) {
  using Signature = typename SignatureOf<std::invoke_result_t<Finish&, Operation&>>::Type;
  return boost::asio::async_compose<Token, Signature>(
      [executor..., operation = std::move(operation), event, finish = std::move(finish),
       if_cancelled = std::move(if_cancelled), waiter = std::shared_ptr<EventWaiter>()](
          auto& self, boost::system::error_code /*aborted*/ = {}) mutable {
        Operation& started = operation();
        const bool is_cancelled = !!self.get_cancellation_state().cancelled();
        if (!waiter) {
          self.reset_cancellation_state(boost::asio::enable_total_cancellation());
          waiter = make_waiter(self, executor...);
        } else if (is_cancelled && if_cancelled) {
          return complete(self, std::move(*if_cancelled));
        } else if (started.wait_for(event, Duration::zero())) {
          return complete(self, finish(started));
        } else if (is_cancelled) {
          started.cancel();
        }
        waiter->follow(started, event);
        EventWaiter::async_wait(waiter, self);
      },
      token, executor...);
}

// Calls `work` on a new thread, and completes with its outcome. The call cannot be cancelled, and
// destroying its I/O context waits for the thread.
template <class Work, class Token>
auto on_own_thread(Work work, Token&& token) {
  using Values = decltype(outcome_of(work));
  return boost::asio::async_compose<Token, typename SignatureOf<Values>::Type>(
      [work = std::move(work), done = std::future<Values>()](
          auto& self, boost::system::error_code /*aborted*/ = {}) mutable {
        if (done.valid()) return complete(self, done.get());
        self.reset_cancellation_state(boost::asio::disable_cancellation());
        const std::shared_ptr<EventWaiter> waiter = make_waiter(self);
        done = std::async(std::launch::async, [work = std::move(work), waiter] {
          Values values = outcome_of(work);
          waiter->wake();
          return values;
        });
        EventWaiter::async_wait(waiter, self);
      },
      token);
}

}  // namespace sandhost::detail
