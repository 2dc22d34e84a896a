// The plugin's side of confine/wire.hpp.
#pragma once

#include <sandhost/plugin.hpp>

#include "common/confinement/confine/wire.hpp"

namespace sandhost::bundled::local {

struct NoNamespaces : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Waits until `fd` or `other` has one of `events`, and returns whether `fd` has. Throws if the
// host gives up first.
bool await(const sandhost_call& call, int fd, short events, int other = -1);

// A socket that a server takes orders on. The server ends when this goes.
class Orders {
 public:
  explicit Orders(Fd socket) : socket_(std::move(socket)) {}
  Orders(Orders&&) = default;
  Orders& operator=(Orders&&) = delete;
  ~Orders();

  void send_plan(std::string_view plan) const;
  // Returns false if the server ended without a word. What `chatter` says meanwhile is kept.
  bool await_server(const sandhost_call& call, const Fd& chatter, std::string& said) const;
  bool server_is_gone() const;
  // Returns the process that was started, as a pidfd.
  Fd place(const sandhost_call& call, const Order& order, const Fd& stream,
           const std::vector<int>& extra) const;

 private:
  Fd socket_;
};

}  // namespace sandhost::bundled::local
