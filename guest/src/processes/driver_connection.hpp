// The messages between the guest and a driver.
//
// In both directions, a message is "KIND LENGTH\n" followed by LENGTH bytes of NUL-separated
// fields.
//
// The guest sends:
//   script   Runs a script. The fields are its name, a count, that many NAME=VALUE, and the code.
//            For Python, the output limit comes before them.
//   cell     Runs a cell. The fields are as for `script`, with the path of the cell's standard
//            input in place of the name.
//   go       Lets a held script run. The fields are a count, that many NAME=VALUE, and one that is
//            empty unless node must start the script through its driver.
//   save     Asks for the interpreter's state. The field is the workspace's path. Python may get
//            this during a cell, followed by SIGURG, and does not fork if there is a second field.
//            Bash also gets a count, that many NAME=VALUE that it started with, and an empty field.
//   restore  Announces a state. The fields are the workspace's path, and 1 for a fork or else 0.
//            After `started`, the state follows in `state` messages, of which the last is empty.
//   tools    Says that the next script or cell has tools. The field is the path of their folder.
//            Only Python takes this and the next three.
//   preload  Imports the modules that the fields name.
//   find     Checks that those modules are installed, without importing them.
//   reseed   Reseeds the random generators, in a copy of a paused sandbox.
//
// A driver sends:
//   ready      The script is held, or the preload has finished and the field lists its files.
//   failed     A module could not be loaded or found. The field says why.
//   declined   A warm interpreter would run this code differently from a new one.
//   started    The code is about to run.
//   display    The fields alternate between a MIME type and its data.
//   withdraw   The run's displays so far are void. Python sends it at most once, to replace them.
//   warning    The field is a warning for the result.
//   error      The code raised an exception. The fields are its name, message and traceback.
//   missing    A tool that the language needs is not installed. The field says which.
//   buffering  Python has begun to buffer its output, and wants a SIGURG soon to flush it.
//   done       The code has finished and the interpreter is alive. The field is the exit code.
//   saving     Python has forked to save its state, and answers on the socket that this passes.
//   state      The body is the next bytes of a state, and is not split into fields.
//   saved      The state is complete. The field is 1 if it can change with no cell, or else 0.
//   restored   The state has been taken on. This, `saving` and `saved` may be `failed` instead.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/poller.hpp"
#include "posix/fd.hpp"
#include "posix/strings.hpp"
#include "protocol/codec.hpp"

namespace sandhost::guest {

// A message from a driver. The code can forge one, so its content is untrusted.
struct DriverMessage {
  std::string kind;
  // There is always at least one field, which may be empty.
  Strings fields;
};

// The guest's end of a driver's socket. No method blocks.
class DriverConnection {
 public:
  // Makes a closed connection, for a process that has no driver.
  DriverConnection() = default;
  // Takes ownership of a non-blocking socket.
  explicit DriverConnection(Fd socket) : socket_(std::move(socket)) {}
  // Takes ownership of two non-blocking pipes, for a driver that cannot use a socket.
  DriverConnection(Fd from_driver, Fd to_driver)
      : socket_(std::move(from_driver)), sink_(std::move(to_driver)) {}

  // Queues a message, and writes as much of it as the socket will take.
  void send(std::string_view kind, const Strings& fields);
  // Does the same with a body that may hold any bytes.
  void send_bytes(std::string_view kind, std::string_view body);

  // Registers the socket for the next wait.
  void watch(Poller& poller) const;
  // Returns whether the last wait found the socket ready.
  bool is_ready(const Poller& poller) const { return poller.ready(socket_) || poller.ready(sink_); }
  // Writes what is queued and reads once. Returns whether any bytes arrived.
  bool exchange();
  // Returns the next complete message, if any. Closes the connection if the input is malformed.
  std::optional<DriverMessage> next_message();

  // Returns how many bytes the socket has not taken yet.
  size_t unsent() const { return to_driver_.size(); }
  // Returns the socket that came with `saving`, if it has arrived.
  Fd take_passed_socket() { return std::move(passed_); }
  // Discards the rest of the answer to a `save`, whenever it comes.
  void abandon_save();
  // Takes the `failed` that Python sends in place of `saving`, if that is the next message.
  std::optional<DriverMessage> take_refusal();

  bool is_open() const { return static_cast<bool>(socket_); }
  // Closes the socket, which tells a waiting driver to exit.
  void close() {
    socket_.reset();
    sink_.reset();
  }

 private:
  void flush();
  std::optional<DriverMessage> parse_message();

  const Fd& writing_end() const { return sink_ ? sink_ : socket_; }

  Fd socket_;
  // If this is open, it takes what is sent, and `socket_` is a pipe.
  Fd sink_;
  protocol::Buffer to_driver_;
  protocol::Buffer from_driver_;
  Fd passed_;
  unsigned abandoned_saves_ = 0;
};

}  // namespace sandhost::guest
