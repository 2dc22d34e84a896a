#pragma once

#include <sandhost/result.hpp>

#include <functional>
#include <memory>

namespace sandhost {

namespace detail {
class OperationState;
}

struct Chunk {
  enum class Stream : uint8_t { out = 1, err = 2 };
  Stream stream = Stream::out;
  std::string data{};
};

// An action under way. Any thread may call any of it. It always ends in a Result.
class SANDHOST_API Operation {
 public:
  // When a call would not block. Each holds from the end on.
  enum class Event : uint8_t {
    finished,  // wait
    readable,  // read
    writable,  // write
  };

  explicit Operation(std::shared_ptr<detail::OperationState> state);
  Operation(Operation&& other) noexcept;
  Operation& operator=(Operation&& other) noexcept;
  // Cancels it, unless it was detached.
  ~Operation();

  // The result lives as long as this does.
  Result& wait() &;
  Result wait() &&;
  // The next piece of streamed output, or nothing after the last.
  std::optional<Chunk> read();
  // Returns false, and drops the bytes, if no more input is wanted.
  bool write(std::string_view bytes);
  void close_input();

  // Stops it. A session's cell is interrupted, as by Ctrl-C.
  void cancel();
  void signal(int number);
  void resize(TerminalSize size);
  // Lets it go on after this handle is destroyed.
  void detach();

  // Returns whether the event holds, after at most `patience`.
  bool wait_for(Event event, Duration patience) const;
  // An fd that polls readable while the event holds. It belongs to the operation: only poll it.
  int event_fd(Event event) const;
  // For an event loop that cannot poll: `wake` is called whenever an event may have come to hold,
  // until this is destroyed. It runs on any thread, under a lock, and must not call the host.
  void on_change(std::function<void()> wake);
  // Calls `wake` once, as soon as the event holds, unless the returned handle is destroyed first.
  // Any number may be pending, and none takes an fd. `wake` runs under the rules of `on_change`.
  [[nodiscard]] std::shared_ptr<void> when(Event event, std::function<void()> wake) const;

  // A result counts against the config's `buffer_budget` until `wait` returns it. A server that
  // must still send it calls this first, and the result then counts while the handle lives.
  [[nodiscard]] std::shared_ptr<void> keep_in_budget() const;

 private:
  std::shared_ptr<detail::OperationState> state_;
};

}  // namespace sandhost
