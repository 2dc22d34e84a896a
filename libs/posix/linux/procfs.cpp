#include "posix/linux/procfs.hpp"

#include <string_view>

#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::inline posix {

std::optional<ProcessStat> read_process_stat(const std::string& id) {
  // Field 2 is the command's name, which may hold spaces and parentheses of its own.
  constexpr size_t kFirstField = 3;
  constexpr size_t kLastField = 24;
  const std::string line = read_file("/proc/" + id + "/stat");
  const Strings fields = split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  if (fields.size() <= kLastField - kFirstField) return std::nullopt;
  const auto field = [&](size_t number) { return to_number(fields[number - kFirstField]); };
  return ProcessStat{.is_zombie = fields[0] == "Z",
                     .is_runnable = fields[0] == "R",
                     .parent = static_cast<pid_t>(field(4)),
                     .session = static_cast<pid_t>(field(6)),
                     .minor_faults = field(10) + field(11),
                     .major_faults = field(12),
                     .cpu_ticks = field(14) + field(15),
                     .system_ticks = field(15),
                     .children_ticks = field(16) + field(17),
                     .threads = field(20),
                     .start_tick = field(22),
                     .resident_pages = field(kLastField)};
}

std::string fd_path(int fd) {
  return "/proc/self/fd/" + std::to_string(fd);
}

}  // namespace sandhost::inline posix
