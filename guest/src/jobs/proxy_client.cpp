#include "jobs/proxy_client.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "procfs/process_table.hpp"
#include "protocol/protocol.hpp"

namespace sandhost::guest {
namespace {

// The lists in /proc can skip an entry while others come and go, so a failed search is repeated.
constexpr int kMaxSearches = 3;

// /proc/net/tcp writes an address as "IP:PORT", both in hexadecimal.
uint64_t port_in(const std::string& address) {
  return to_number(std::string_view(address).substr(address.find(':') + 1), 16);
}

// Returns the IPv4 address, which is also the last word of an IPv4-mapped IPv6 address.
uint64_t address_in(const std::string& address) {
  constexpr size_t kDigits = 8;
  const size_t end = std::max(address.find(':'), kDigits);
  return to_number(std::string_view(address).substr(end - kDigits, kDigits), 16);
}

// Returns the name of the client's socket as a link in /proc/PID/fd gives it, or a name that no
// link has.
std::string socket_name(const sockaddr_in& peer) {
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string& line : split(read_file(table), '\n')) {
      const Strings fields = split(line, ' ');
      const bool is_match = fields.size() > 9 && port_in(fields[1]) == ntohs(peer.sin_port) &&
                            address_in(fields[1]) == peer.sin_addr.s_addr &&
                            port_in(fields[2]) == protocol::kProxyPort;
      if (is_match && fields[9] != "0") return "socket:[" + fields[9] + "]";
    }
  }
  return "none";
}

bool holds_socket(pid_t pid, const std::string& socket) {
  const Fd folder = open_folder("/proc/" + std::to_string(pid) + "/fd");
  return std::ranges::any_of(list_folder(folder.get()), [&](const std::string& fd) {
    return read_link(folder.get(), fd) == socket;
  });
}

ProxyClient search_for_client(const sockaddr_in& address, const SandboxState& sandbox) {
  const std::string socket = socket_name(address);
  const std::vector<ProcessInfo> all = descendants();
  auto each = std::ranges::find_if(
      all, [&](const ProcessInfo& process) { return holds_socket(process.pid, socket); });
  ProxyClient client{.pid = each == all.end() ? 0 : each->pid};
  for (; each != all.end(); each = std::ranges::find(all, each->parent, &ProcessInfo::pid)) {
    const std::string path = read_link("/proc/" + std::to_string(each->pid) + "/exe");
    client.programs.push_back(path);
    for (auto [alias, end] = sandbox.program_aliases.equal_range(path); alias != end; ++alias)
      client.programs.push_back(protocol::kAliasMark + alias->second);
  }
  return client;
}

}  // namespace

ProxyClient find_proxy_client(const sockaddr_in& address, const SandboxState& sandbox) {
  for (int search = 0; search < kMaxSearches; ++search) {
    ProxyClient client = search_for_client(address, sandbox);
    if (client.pid != 0) return client;
  }
  return {};
}

}  // namespace sandhost::guest
