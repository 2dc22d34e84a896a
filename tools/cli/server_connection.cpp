#include "server_connection.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "console.hpp"
#include "files.hpp"
#include "install_prefix.hpp"
#include "posix/process.hpp"
#include "posix/strings.hpp"
#include "relay.hpp"

namespace sandhost::cli {
namespace {

constexpr size_t kMaxCredentialBytes = size_t{4} << 20;

// The module is never unloaded, because gRPC's threads may run until the process ends.
auto* load_client_module() {
  const std::filesystem::path path = install_prefix() / "lib/sandhost/libsandhost-client.so";
  if (!std::filesystem::exists(path)) {
    throw Error(ErrorCode::misconfigured,
                "--server needs the gRPC client " + path.string() +
                    ", which comes with the Debian package or a build with SANDHOST_SERVER=ON, "
                    "and not with pip");
  }
  void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = handle ? ::dlsym(handle, "sandhost_make_client") : nullptr;
  if (!entry) {
    const char* reason = ::dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own
    throw Error(ErrorCode::misconfigured,
                std::string("cannot load ") + reason + "; install sandhost again");
  }
  return reinterpret_cast<decltype(&sandhost_make_client)>(entry);
}

// An empty file must not count as a flag that was left out, which would mean other credentials.
std::string read_credential(const std::optional<std::string>& path) {
  if (!path) return "";
  std::string content = trimmed(read_input(*path, kMaxCredentialBytes));
  if (content.empty()) throw Error(ErrorCode::bad_config, *path + " is empty");
  return content;
}

}  // namespace

HostOptions host_or_server_options(const CliArguments& arguments, bool warm) {
  const ServerFlags& flags = arguments.server;
  if (flags.addresses.empty()) return host_options(arguments, warm);
  std::shared_ptr<client::ServerClient> server;
  load_client_module()({.addresses = flags.addresses,
                        .token = flags.token_file ? read_credential(flags.token_file)
                                                  : trimmed(get_env("SANDHOST_TOKEN")),
                        .tls = flags.tls,
                        .ca = read_credential(flags.ca),
                        .certificate = read_credential(flags.certificate),
                        .key = read_credential(flags.key),
                        .server_name = flags.server_name,
                        .backend = arguments.backend,
                        .log = print_log_message},
                       server);
  Operation connecting = server->connect();
  relay(connecting, false);
  require_ok(connecting.wait());
  return {.delegate = server};
}

}  // namespace sandhost::cli
