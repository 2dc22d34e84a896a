#include "processes/drivers.hpp"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include "embedded_drivers.hpp"

namespace sandhost::guest {

using protocol::Driver;

Strings driver_command(Driver driver, const std::string& interpreter) {
  switch (driver) {
    case Driver::bash:
      // With -N, `read` does not make a system call for each byte.
      return {interpreter, "-c",
              R"(IFS= read -r -N 99999 -u 4 __sandhost; exec 4<&-; eval "$__sandhost")", "bash"};
    case Driver::node:
      return {interpreter, "-e", "new Function('require', fs.readFileSync(4, 'utf8'))(require)"};
    case Driver::r: return {interpreter, kDriverSourcePath};
    default:
      // This unpacks the format that drivers/embed.py writes and runs boot.py, which loads the
      // other modules. The flag 1 << 24 means `from __future__ import annotations`.
      return {interpreter, "-c",
              R"(with open(4,'rb') as f:p=f.read(1<<20)
f=__import__('marshal').loads(memoryview(p)[4:]) if p[:4]==__import__('_frozen_importlib_external').MAGIC_NUMBER else {}
exec(f.get('boot') or compile(p.rpartition(b'\0boot\0')[2].split(b'\0')[0],'<sandhost>','exec',1<<24),{'PARTS':p,'BYTECODE':f}))"};
  }
}

Fd driver_source(std::string_view sent) {
  // A socket's buffer holds the whole driver, which a pipe's might not.
  SocketPair sockets = make_socket_pair(SOCK_STREAM);
  write_all(sockets.near.get(), sent.empty() ? kPythonDriver : sent.substr(sent.find('\0') + 1),
            "the driver");
  return std::move(sockets.far);
}

std::string_view hook_source(std::string_view sent) {
  return sent.substr(0, sent.find('\0'));
}

bool runs_on_node(const protocol::Language& language) {
  return language.driver == Driver::node && contains(language.command.at(0), "node");
}

bool has_room_to_save(Driver driver) {
  if (driver != Driver::bash) return true;
  const pid_t child = ::_Fork();
  if (child == 0) ::_exit(0);
  if (child > 0) ::waitpid(child, nullptr, 0);
  return child > 0;
}

}  // namespace sandhost::guest
