// Helpers for code that calls OpenSSL, and the settings that every TLS context has.
#pragma once

#include <openssl/types.h>

#include <memory>
#include <stdexcept>
#include <string>

struct ssl_method_st;

namespace sandhost::tls {

// Owns an OpenSSL object, together with the function that frees it.
template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Thrown when a context, a connection or a certificate cannot be set up.
struct SetupError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Returns the reason for the calling thread's last OpenSSL error, and clears its error queue.
// Returns an empty string if the queue is empty.
std::string take_error_reason();

// Throws SetupError("cannot ACTION: REASON") unless `succeeded`.
void check(bool succeeded, const std::string& action);

// Returns whether `host` is an IPv4 or IPv6 address, and not a name.
bool is_ip_address(const std::string& host);

// Makes `context` refuse renegotiation and versions before TLS 1.2, and turns resumption off.
void restrict_protocol(SSL_CTX* context);

// Returns a context for non-blocking connections, with restrict_protocol() applied. Throws
// SetupError.
Owned<SSL_CTX> new_context(const ssl_method_st* method);

}  // namespace sandhost::tls
