#pragma once

#include <optional>

#include "core/address.hpp"

namespace sandhost::server {

// One of several servers puts its address in its sessions' names, so that clients can find it, and
// a random instance, so that its successor at that address can tell that they are lost.
class Replica {
 public:
  explicit Replica(const std::optional<Address>& advertised);

  bool is_one_of_several() const { return !address_.empty(); }
  // NAME@ADDRESS/INSTANCE, or the name alone from a server that stands alone.
  std::string public_name(const std::string& session) const;
  // The reverse. Throws Error for another's.
  std::string own_name(const std::string& session) const;

 private:
  std::string address_;
  std::string instance_;
};

// In hexadecimal.
std::string random_id();

}  // namespace sandhost::server
