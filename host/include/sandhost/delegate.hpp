// Lets a Host hand its actions to something else, such as the client of a server.
//
// A Host whose options have a `delegate` loads no config and makes no sandbox. Its Sessions,
// Operations and Folders work as any host's do. Its calls that concern a config, such as reload()
// and load(), throw Error.
#pragma once

#include <sandhost/export.h>
#include <sandhost/host.hpp>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

namespace sandhost {

// Does the work of the Host's methods of the same names. Any number of threads may call it at once.
class SANDHOST_API Delegate {
 public:
  Delegate() = default;
  Delegate(const Delegate&) = delete;
  Delegate& operator=(const Delegate&) = delete;
  virtual ~Delegate() = default;

  virtual Operation start(Action action, Streaming streaming) = 0;
  virtual BackendReport diagnose(const std::string& backend) = 0;
  // This may be called more than once.
  virtual void close() = 0;
};

// The end of an Operation that a Delegate holds. No method blocks. One thread at a time may use it,
// except that any thread may call cancel().
class SANDHOST_API OperationSource {
 public:
  // A signal's number, or a terminal's new size.
  using Control = std::variant<int, TerminalSize>;

  // `wake` is called when the Operation's holder has written, read or cancelled, and never after
  // finish(). It runs on any thread while a lock is held, and must not call this object.
  OperationSource(Streaming streaming, std::function<void()> wake);

  // Returns the other end. Call it once.
  Operation operation() const;

  // Does as Operation::cancel does.
  void cancel();
  bool is_cancelled() const;
  // Returns the next piece of input, an empty string if none has come yet, or nothing at its end.
  std::optional<std::string> take_input();
  // Returns the next signal or size that is to be passed on, if there is one.
  std::optional<Control> take_control();
  // Queues output for Operation::read. Stop calling it while unread_bytes() is large.
  void emit(Chunk::Stream stream, std::string_view bytes);
  size_t unread_bytes();
  // Ends the operation. Call it exactly once.
  void finish(Result result);

 private:
  void take_updates();

  std::shared_ptr<detail::OperationState> state_;
  std::deque<Control> controls_;
  size_t unread_bytes_ = 0;
};

}  // namespace sandhost
