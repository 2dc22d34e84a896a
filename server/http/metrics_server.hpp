#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/address.hpp"

namespace sandhost::server {

// Answers GET over plain HTTP, on a thread of its own, for Prometheus and for probes.
class Monitor {
 public:
  struct Page {
    unsigned status;
    std::string text;
  };
  using Pages = std::function<Page(std::string_view path)>;

  // Throws Error.
  Monitor(const Address& address, Pages pages);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // With the port that was chosen, if it was given as 0.
  const Address& address() const { return address_; }

 private:
  class Server;
  Address address_;
  std::unique_ptr<Server> server_;
};

}  // namespace sandhost::server
