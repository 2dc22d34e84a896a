#include "common/confinement/client/host_environment.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <sandhost/plugin.hpp>

#include <filesystem>
#include <set>
#include <utility>

#include "common/confinement/cleanup/private_folder.hpp"
#include "common/confinement/client/programs.hpp"
#include "common/confinement/protocol/users.hpp"
#include "posix/fd.hpp"
#include "posix/files.hpp"

namespace sandhost::bundled::confinement {

unsigned choose_sandbox_user() {
  if (::geteuid() != 0) return 0;
  const unsigned preferred = kUnprivilegedIdBase + static_cast<unsigned>(::getpid());
  const Strings map = split(read_file("/proc/self/uid_map"), '\n');
  bool is_real_root = false;
  for (const unsigned candidate : {preferred, kNobodyId}) {
    for (const std::string& line : map) {
      const Strings range = split(line, ' ');
      const uint64_t first = std::stoull(range.at(0));
      if (candidate >= first && candidate - first < std::stoull(range.at(2))) return candidate;
      is_real_root |= first == 0 && range.at(1) == "0";
    }
  }
  if (map.empty()) return preferred;
  // Root in a user namespace of an ordinary user's has no privilege to give up.
  if (!is_real_root) return 0;
  throw plugin::Error(SANDHOST_MISCONFIGURED,
                      "sandboxes never run as root, and this user namespace has no other user; run "
                      "sandhost as an ordinary user");
}

cpu_set_t allowed_cpus() {
  cpu_set_t set{};
  if (::sched_getaffinity(0, sizeof set, &set) < 0) CPU_SET(0, &set);
  return set;
}

uint32_t available_cpus() {
  const cpu_set_t set = allowed_cpus();
  return static_cast<uint32_t>(CPU_COUNT(&set));
}

std::string describe_cpu_unless_all(uint32_t count) {
  static const long kOnline = ::sysconf(_SC_NPROCESSORS_ONLN);
  if (count >= kOnline) return {};
  // The kernel takes milliseconds to write the whole file on a large machine.
  static const std::string kDescription = [] {
    constexpr size_t kEnoughForOneCpu = 8192;
    const Fd file(::open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC));
    const std::string text = file ? read_up_to(file.get(), kEnoughForOneCpu, "/proc/cpuinfo") : "";
    return text.empty() ? "processor\t: 0" : text.substr(0, text.find("\n\n"));
  }();
  return kDescription;
}

uint64_t machine_memory_bytes() {
  return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(::getpagesize());
}

std::string folder_for_workspaces(bool drops_root) {
  namespace fs = std::filesystem;
  std::error_code failed;
  const fs::path folder = fs::canonical(fs::temp_directory_path(failed), failed);
  const bool is_shared = is_world_readable(folder) && (fs::status(folder, failed).permissions() &
                                                       fs::perms::others_write) != fs::perms::none;
  return folder.empty() || (drops_root && !is_shared) ? "/tmp" : folder.string();
}

Strings remove_abandoned_workspaces(const Strings& more_folders, bool dry_run) {
  // Root's sandboxes use another folder if they cannot reach its $TMPDIR.
  std::set<std::string> folders{folder_for_workspaces(false),
                                folder_for_workspaces(::geteuid() == 0)};
  for (const std::string& folder : more_folders) folders.insert(real_path(folder));
  Strings removed;
  for (const std::string& folder : folders) {
    for (std::string& path : remove_abandoned_folders(folder, dry_run))
      removed.push_back(std::move(path));
  }
  return removed;
}

}  // namespace sandhost::bundled::confinement
