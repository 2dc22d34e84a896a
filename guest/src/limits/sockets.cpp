#include "limits/sockets.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::guest {
namespace {

// Reading the TCP tables takes milliseconds, so it is skipped while TCP holds less than this.
constexpr uint64_t kNegligibleTcpBytes = uint64_t{2} << 20;

// The fifth field of each row is "SENDING:RECEIVED", in hexadecimal.
uint64_t bytes_queued_in(const std::string& table) {
  uint64_t total = 0;
  for (const char* family : {"", "6"}) {
    for (const std::string& row : split(read_file("/proc/net/" + table + family), '\n')) {
      const Strings fields = split(row, ' ');
      if (fields.size() < 5) continue;
      for (const std::string& queue : split(fields[4], ':')) total += to_number(queue, 16);
    }
  }
  return total;
}

}  // namespace

uint64_t full_socket_bytes() {
  static const uint64_t bytes = [] {
    const Fd probe(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    uint64_t send_buffer = to_number(read_file("/proc/sys/net/core/wmem_default"));
    int size = 0;
    socklen_t length = sizeof size;
    if (::getsockopt(probe.get(), SOL_SOCKET, SO_SNDBUF, &size, &length) == 0) send_buffer = size;
    // The last write can take a socket past its buffer's size.
    return std::max(send_buffer + (send_buffer / 8), uint64_t{256} << 10);
  }();
  return bytes;
}

std::optional<NetworkUsage> measure_network() {
  const std::string ipv6 = read_file("/proc/net/sockstat6");
  const std::string ipv4 = read_file("/proc/net/sockstat");
  if (ipv4.empty()) return std::nullopt;
  const uint64_t tcp = number_after(ipv4, "TCP: inuse") + number_after(ipv6, "TCP6: inuse");
  const uint64_t udp = number_after(ipv4, "UDP: inuse") + number_after(ipv6, "UDP6: inuse");
  const uint64_t all = number_after(ipv4, "sockets: used");
  NetworkUsage use{.other_sockets = all - std::min(all, tcp + udp)};
  // Unlike the counts of sockets, the `mem` figure covers the whole machine.
  const uint64_t machine_tcp_bytes = number_after(ipv4, " mem") * ::getpagesize();
  if (tcp > 0 && machine_tcp_bytes > kNegligibleTcpBytes) use.queued_bytes = bytes_queued_in("tcp");
  if (udp > 0) use.queued_bytes += bytes_queued_in("udp");
  return use;
}

}  // namespace sandhost::guest
