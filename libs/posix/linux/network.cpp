#include "posix/linux/network.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "posix/error.hpp"
#include "posix/fd.hpp"

namespace sandhost::inline posix {

void bring_up_loopback() {
  const Fd socket(check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  ifreq request{.ifr_ifrn = {"lo"}};
  request.ifr_flags = IFF_UP;
  check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "cannot raise the loopback");
}

}  // namespace sandhost::inline posix
