#pragma once

#include <sandhost/host.hpp>

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "runtime/buffer_budget.hpp"
#include "runtime/flag.hpp"
#include "runtime/task.hpp"

namespace sandhost::detail {

// What an Operation's callers share with the coroutine that does its work.
class Progress : public std::enable_shared_from_this<Progress> {
 public:
  using Event = Operation::Event;
  using Control = std::variant<int, TerminalSize>;  // A signal, or a new size.

  Progress(Loop* loop, Streaming streams, std::shared_ptr<const Client> asker = nullptr,
           std::shared_ptr<BufferBudget::Share> share = nullptr)
      : streaming(streams),
        client(std::move(asker)),
        loop_(loop),
        share_(std::move(share)),
        input_open_(streams.input) {}
  static Operation already(Result result);

  // For callers.
  bool wait_for(Event event, std::optional<Duration> patience);
  int event_fd(Event event);
  void on_change(std::function<void()> wake);
  std::shared_ptr<void> when(Event event, std::function<void()> wake);
  std::shared_ptr<void> keep_in_budget();
  Result& wait();
  std::optional<Chunk> read();
  bool write(std::string_view bytes);
  void close_input();
  void control(Control wanted);
  void cancel();
  void detach();
  void abandon();

  // For the loop.
  struct News {
    std::vector<Control> controls;
    size_t output_consumed = 0;
  };
  // Controls that are not taken wait for a job that has a process.
  News take_news(bool with_controls);
  // The next piece of input: empty if none has come yet, and nothing after the last.
  std::optional<std::string> take_input();
  void emit(Chunk::Stream stream, std::string_view bytes);
  void finish(Result result);
  bool cancelled() const { return cancelled_; }
  // Throws the Error for a cancel, if there was one.
  void check_cancelled() const;
  std::string client_name() const { return client ? client->name : ""; }
  // Whether it must leave the reserved part of a total to other clients.
  bool leaves_reserve() const { return client && !client->is_only_client; }
  // The share is valid until `finish`.
  BufferBudget::Share& share() const { return *share_; }

  const Streaming streaming;
  // Null for the host's owner.
  std::shared_ptr<const Client> client;
  const char* why_cancelled = "the caller cancelled it";
  Clock::duration queued{};
  // Set while the coroutine runs.
  Waker* waker = nullptr;
  bool input_was_taken = false;

 private:
  struct Subscription {
    Event event;
    std::function<void()> wake;
  };

  // These four need the lock.
  bool holds(Event event) const;
  void mark_awaited();
  void tell_callers();
  void tell_loop();

  Loop* loop_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<std::optional<Flag>, 3> flags_;
  std::function<void()> on_change_;
  std::list<Subscription> subscriptions_;
  // The share is null once the caller has taken the result.
  std::shared_ptr<BufferBudget::Share> share_;
  std::optional<Result> result_;
  std::deque<Chunk> output_;
  std::deque<std::string> input_;
  size_t input_bytes_ = 0;
  bool input_open_;
  News news_;
  std::atomic<bool> cancelled_ = false;
  bool detached_ = false;
  bool discards_output_ = false;
  bool wake_is_posted_ = false;
};

}  // namespace sandhost::detail
