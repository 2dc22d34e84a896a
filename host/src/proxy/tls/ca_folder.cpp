#include "proxy/tls/ca_folder.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"

namespace sandhost::detail {
namespace {

// Reads a setting as OpenSSL does, so that a set-user-ID program ignores the variable.
std::string openssl_setting(const char* variable, const char* built_in) {
  const char* value = trusted_env(variable);
  return value ? value : built_in;
}

// OpenSSL trusts only the files that are named for a subject's hash, such as "5ad8a5d6.0".
bool is_hashed_name(std::string_view name) {
  return name.size() > 9 && name.find_first_not_of("0123456789abcdef") == 8 && name[8] == '.' &&
         name.find_first_not_of("0123456789", 9) == std::string::npos;
}

}  // namespace

void load_ca_folder(SSL_CTX* context) {
  const std::string bundle =
      read_file(openssl_setting(X509_get_default_cert_file_env(), X509_get_default_cert_file()));
  const std::string folders =
      openssl_setting(X509_get_default_cert_dir_env(), X509_get_default_cert_dir());
  for (const std::string& folder : split(folders, ':')) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      if (!is_hashed_name(entry.path().filename().native())) continue;
      // Parsing a certificate is slow, and the bundle usually has them all, word for word.
      const std::string pem = read_file(entry.path());
      if (!::memmem(bundle.data(), bundle.size(), pem.data(), pem.size()))
        SSL_CTX_load_verify_file(context, entry.path().c_str());
    }
  }
  ERR_clear_error();
}

}  // namespace sandhost::detail
