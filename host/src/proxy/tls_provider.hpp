// The interface to the proxy's TLS. The code behind it, in proxy/tls/, is a module of its own, so
// that a host with no network policy does not pay for loading OpenSSL.
#pragma once

#include <memory>
#include <string>

#include "proxy/byte_stream.hpp"

namespace sandhost::detail {

// Layers TLS over streams. No method does any I/O of its own, and only one thread at a time may use
// a provider and its streams. A stream does its handshake when it is first read or written, and
// must not outlive the provider or its `transport`. Every method throws std::runtime_error.
class TlsProvider {
 public:
  virtual ~TlsProvider() = default;

  // Returns the certificate of the provider's private certificate authority. The authority's key
  // never leaves the provider.
  virtual std::string authority_pem() const = 0;

  // Returns the server's end of a connection from a sandbox. It presents a certificate for `host`
  // that the private authority has signed.
  virtual std::unique_ptr<ByteStream> accept(const std::string& host, ByteStream& transport) = 0;

  // Returns the client's end of a connection to a server, which must prove that it is `host`.
  virtual std::unique_ptr<ByteStream> connect(const std::string& host, ByteStream& transport) = 0;
};

}  // namespace sandhost::detail

// The module's entry point. Stores in `provider` a new provider that trusts the system's
// certificate authorities, and those in `extra_ca_file` unless that is empty. This reads files and
// generates keys, so it must not run on the loop. Throws std::runtime_error.
extern "C" __attribute__((visibility("default"))) void sandhost_make_tls(
    const std::string& extra_ca_file, std::unique_ptr<sandhost::detail::TlsProvider>& provider);
