#include "jobs/proxy_setup.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <string>
#include <string_view>

#include "posix/error.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

void write_whole_file(const std::string& path, std::string_view content) {
  const Fd file(check(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), path));
  write_all(file.get(), content, path);
}

}  // namespace

void set_up_proxy(SandboxState& sandbox, const protocol::Confinement& wanted) {
  const std::string folder(protocol::kEgressFolder);
  ::mkdir(folder.c_str(), 0755);
  write_whole_file(
      folder + "/authorities.pem",
      wanted.ca_certificate +
          (wanted.needs_system_roots ? read_file("/etc/ssl/certs/ca-certificates.crt") : ""));
  write_whole_file(folder + "/proxy.js", wanted.node_script);

  // The policy's binaries are resolved here, before any code can make a symlink of its own.
  for (const std::string& name : wanted.binaries) {
    const Fd program(::open(name.c_str(), O_PATH | O_CLOEXEC));
    const std::string real = read_link(fd_path(program.get()));
    if (!real.empty() && real != name) sandbox.program_aliases.emplace(real, name);
  }
  sandbox.proxy_listener = Fd(
      check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "the proxy's port"));
  const sockaddr_in address{AF_INET, htons(protocol::kProxyPort), {htonl(INADDR_LOOPBACK)}};
  check(::bind(sandbox.proxy_listener.get(), reinterpret_cast<const sockaddr*>(&address),
               sizeof address),
        "the proxy's port");
  check(::listen(sandbox.proxy_listener.get(), SOMAXCONN), "the proxy's port");
}

}  // namespace sandhost::guest
