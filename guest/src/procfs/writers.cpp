#include "procfs/writers.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>

#include "posix/files.hpp"
#include "posix/portability.hpp"
#include "posix/strings.hpp"
#include "procfs/process_table.hpp"

namespace sandhost::guest {
namespace {

using WriteAccess = tree::Writers::Access;

void add_writer(tree::Writers& writers, uint64_t inode, WriteAccess access) {
  WriteAccess& known = writers.by_inode[inode];
  known = std::max(known, access);
}

void add_open_files(tree::Writers& writers, const std::string& proc, int table) {
  for (const std::string& number : list_folder(table)) {
    struct stat file{};
    if (::fstatat(table, number.c_str(), &file, 0) < 0 || !S_ISREG(file.st_mode)) continue;
    constexpr std::string_view kKey = "flags:";
    const std::string details = read_file((proc + "fdinfo/").append(number));
    const size_t at = details.find(kKey);
    const uint64_t flags =
        at == std::string::npos ? O_RDWR : to_number(details.substr(at + kKey.size()), 8);
    if ((flags & O_ACCMODE) == O_RDONLY) continue;
    add_writer(writers, file.st_ino,
               (flags & O_ACCMODE) == O_RDWR ? WriteAccess::read_and_write : WriteAccess::write);
  }
}

// A line of /proc/PID/maps is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
void add_mappings(tree::Writers& writers, const std::string& proc) {
  for (const std::string& line : split(read_file(proc + "maps"), '\n')) {
    const size_t permissions = line.find(' ') + 1;
    if (permissions + 4 > line.size() || line[permissions + 3] != 's') continue;
    const Strings fields = split(line, ' ');
    if (fields.size() < 5) continue;
    add_writer(writers, to_number(fields[4]),
               fields[1][1] == 'w' ? WriteAccess::mapped : WriteAccess::write);
  }
}

}  // namespace

tree::Writers find_writers() {
  tree::Writers writers;
  for (const ProcessInfo& process : descendants()) {
    const std::string proc = process.proc_folder();
    if (const Fd table = open_folder(proc + "fd")) {
      add_open_files(writers, proc, table.get());
      add_mappings(writers, proc);
    } else if (errno == EACCES) {
      writers.is_incomplete |= process.has_memory();
    }
  }
  return writers;
}

}  // namespace sandhost::guest
