// Operation, the handle to an action that is under way.
#pragma once

#include <sandhost/export.h>
#include <sandhost/result.hpp>
#include <sandhost/tool.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sandhost {

namespace detail {
class OperationState;
class ToolThreads;
}  // namespace detail

// A piece of streamed output. It may end in the middle of a character, unless the action was
// started with Streaming::whole_characters.
struct Chunk {
  enum class Stream : uint8_t { out = 1, err = 2 };
  Stream stream = Stream::out;
  std::string data{};
};

// An action that is under way. Host::start and Session::start make one, and it always ends in a
// Result.
//
// Any thread may call any method, but no call may overlap a move or the destructor. An Operation
// stays valid after its Host is gone.
class SANDHOST_API Operation {
 public:
  // Each event holds while one of the blocking methods would return at once. All of them hold once
  // the action has ended.
  enum class Event : uint8_t {
    finished,  // wait() would not block.
    readable,  // read() would not block.
    writable,  // write() would not block.
    called,    // next_call() would not block.
  };

  // Only the library calls this constructor.
  explicit Operation(std::shared_ptr<detail::OperationState> state,
                     std::shared_ptr<detail::ToolThreads> tool_threads = nullptr);
  Operation(Operation&& other) noexcept;
  // Lets go of the action that this object held, as the destructor does.
  Operation& operator=(Operation&& other) noexcept;
  // Cancels the action, unless it was detached. The destructor does not wait for it to end, but
  // it does wait until the functions of a cancelled action's tools have returned.
  ~Operation();

  // Blocks until the action has ended, and returns its result. The reference is valid as long as
  // this Operation is. The second form moves the result out.
  Result& wait() &;
  Result wait() &&;
  // Blocks until the next piece of streamed output has come, and returns it. Returns nothing after
  // the last piece.
  std::optional<Chunk> read();
  // Blocks until there is room, and then copies `bytes` to the streamed input. Returns false, and
  // drops the bytes, if the action wants no more input.
  bool write(std::string_view bytes);
  // Ends the streamed input.
  void close_input();
  // Blocks until the code calls a tool or withdraws a call, and returns that. Returns nothing once
  // the action has ended. Several threads may wait here. It needs Streaming::tool_calls.
  std::optional<ToolCall> next_call();
  // Answers a call, and does not block. Every call must be answered, even a withdrawn one.
  void answer(ToolAnswer answer);

  // These are the same calls for Boost.Asio. Include <sandhost/asio.hpp> to use them.
  //
  // Cancelling a wait cancels the action, and still gives its Result.
  template <class Token>
  auto async_wait(Token&& token) &;
  template <class Token>
  auto async_wait(Token&& token) &&;
  // A cancelled read takes no output and leaves the action running. It completes with an empty
  // Chunk, which no other read gives.
  template <class Token>
  auto async_read(Token&& token);
  // A cancelled write takes no bytes and leaves the action running. It completes with false.
  template <class Token>
  auto async_write(std::string bytes, Token&& token);

  // Asks the action to stop, and does not wait. A session's cell is interrupted, as by Ctrl-C.
  void cancel();
  // Sends a signal to the running code or command. `number` is Linux's number for the signal.
  void signal(int number);
  // Changes the size of a command's terminal.
  void resize(TerminalSize size);
  // Lets the action go on after this Operation is destroyed.
  void detach();

  // Blocks until the event holds or `timeout` has passed, and returns whether the event holds.
  bool wait_for(Event event, Duration timeout) const;
  // Returns an fd that polls readable while the event holds. The operation owns the fd, so the
  // caller must not read or close it.
  int event_fd(Event event) const;
  // Calls `wake` whenever an event may have come to hold, until this Operation is destroyed. This
  // suits an event loop that cannot poll. `wake` runs on any thread while a lock is held, and must
  // not call the host.
  void on_change(std::function<void()> wake);
  // Calls `wake` once, as soon as the event holds, unless the returned handle is destroyed first.
  // Any number of calls may be pending, and none takes an fd. `wake` runs under the rules of
  // `on_change`.
  [[nodiscard]] std::shared_ptr<void> when(Event event, std::function<void()> wake) const;

  // A result counts against the config's `buffer_budget` until `wait` returns it. A server that
  // must still send it calls this first, and the result then counts until the returned handle is
  // destroyed.
  [[nodiscard]] std::shared_ptr<void> keep_in_budget() const;

 private:
  std::shared_ptr<detail::OperationState> state_;
  // These run the functions of a request's tools. The pointer is null if there are none.
  std::shared_ptr<detail::ToolThreads> tool_threads_;
};

}  // namespace sandhost
