#include "core/replica.hpp"

#include <fmt/core.h>

#include <sandhost/result.hpp>

#include <random>

namespace sandhost::server {

Replica::Replica(const std::optional<Address>& advertised)
    : address_(advertised ? advertised->text() : ""), instance_(random_id()) {}

std::string Replica::public_name(const std::string& session) const {
  if (session.empty() || !is_one_of_several()) return session;
  return fmt::format("{}@{}/{}", session, address_, instance_);
}

std::string Replica::own_name(const std::string& session) const {
  const size_t at = session.rfind('@');
  const size_t slash = session.find('/', at);
  if (slash == std::string::npos || session.size() - slash - 1 != instance_.size() ||
      session.find_first_not_of("0123456789abcdef", slash + 1) != std::string::npos) {
    return session;
  }
  if (session.ends_with(instance_)) return session.substr(0, at);
  const std::string address = session.substr(at + 1, slash - at - 1);
  if (address != address_) {
    throw Error("WrongReplica",
                "that session is another replica's; send its requests to " + address);
  }
  throw Error("SessionLost",
              "the session was lost, with its state and files: the replica that had it has ended; "
              "open a new one");
}

std::string random_id() {
  thread_local std::mt19937_64 generator([] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }());
  return fmt::format("{:016x}", generator());
}

}  // namespace sandhost::server
