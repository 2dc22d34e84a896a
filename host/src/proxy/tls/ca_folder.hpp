// Loads the system's folder of trusted certificates in advance.
#pragma once

#include <openssl/types.h>

namespace sandhost::detail {

// Makes `context`, which already trusts the system's bundle of certificates, trust those in the
// system's hashed folder too. OpenSSL would otherwise search that folder during each handshake,
// which for the proxy would be file I/O on the loop. $SSL_CERT_FILE and $SSL_CERT_DIR apply as they
// do in OpenSSL, and a file that cannot be read is skipped. This blocks.
void load_ca_folder(SSL_CTX* context);

}  // namespace sandhost::detail
