// The proxy's TLS. It is a library of its own, so that a host with no network policy never loads
// OpenSSL, which would add to every start.
#pragma once

#include <memory>
#include <string>

#include "proxy/stream.hpp"

namespace sandhost::detail {

class Tls {
 public:
  virtual ~Tls() = default;
  // The certificate of a private authority, whose key never leaves this object.
  virtual std::string authority_pem() const = 0;
  // Each shakes hands as it is first used, and must not outlive `below`.
  virtual std::unique_ptr<Stream> pose_as(const std::string& host, Stream& below) = 0;
  virtual std::unique_ptr<Stream> connect_to(const std::string& host, Stream& below) = 0;
};

}  // namespace sandhost::detail

// It trusts the system's authorities, and those in `extra_authorities` if that names a file.
extern "C" __attribute__((visibility("default"))) void sandhost_make_tls(
    const std::string& extra_authorities, std::unique_ptr<sandhost::detail::Tls>& made);
