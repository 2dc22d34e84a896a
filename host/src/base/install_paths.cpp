#include "base/install_paths.hpp"

#include <boost/dll/runtime_symbol_info.hpp>

#include <system_error>

namespace sandhost::detail {
namespace {

// The folder is resolved while the library loads, because the loader's path may be relative to the
// working folder at that moment.
const std::filesystem::path kPrivateFolder = []() noexcept {  // NOLINT(cert-err58-cpp)
  std::error_code ignored;
  const auto library = std::filesystem::canonical(boost::dll::this_line_location(ignored), ignored);
  return library.parent_path() / "sandhost";
}();

}  // namespace

std::filesystem::path bundled_plugin_folder() {
  return kPrivateFolder / "plugins";
}

std::filesystem::path guest_program() {
  return kPrivateFolder / "sandhost-guest";
}

std::filesystem::path tls_module() {
  return kPrivateFolder / "libsandhost-tls.so";
}

}  // namespace sandhost::detail
