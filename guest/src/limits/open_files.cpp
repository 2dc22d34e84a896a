#include "limits/open_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "posix/fd.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"

namespace sandhost::guest {
namespace {

// An inotify queue can hold 16,384 events, each with a name of the longest length.
constexpr uint64_t kInotifyQueueBytes = uint64_t{8} << 20;
// These are the sizes of what the kernel holds for one watch. An inotify watch also pins its file's
// inode.
constexpr uint64_t kEpollWatchBytes = 256;
constexpr uint64_t kInotifyWatchBytes = 1024;

// Accumulates the totals of one scan.
class FileScan {
 public:
  explicit FileScan(const Strings& folders) {
    for (const std::string& folder : folders) {
      const Fd place(::open(folder.c_str(), O_PATH | O_CLOEXEC));
      prefixes_.push_back(read_link(fd_path(place.get())) + "/");
    }
  }

  void add(const ProcessInfo& process) {
    const std::string proc = process.proc_folder();
    const Fd table = open_folder(proc + "fd");
    if (!table) {
      if (errno == EACCES && process.has_memory()) found_.unreadable.push_back(process.live_thread);
      return;
    }
    for (const std::string& number : list_folder(table.get()))
      add_descriptor(proc, table.get(), number);
    for (const std::string& line : split(read_file(proc + "maps"), '\n')) add_mapping(line);
  }

  OpenFiles finish() {
    for (const auto& [device, inode] : deleted_) found_.deleted_mappings.erase(inode);
    return std::move(found_);
  }

 private:
  using FileIds = std::set<std::pair<uint64_t, uint64_t>>;

  // An empty path is one that was too long to read, and only the code can have made such a path.
  bool is_measured(std::string_view path) const {
    return path.empty() || std::ranges::any_of(prefixes_, [&](const std::string& prefix) {
             return path.starts_with(prefix);
           });
  }

  void add_descriptor(const std::string& proc, int table, const std::string& number) {
    struct stat file{};
    if (::fstatat(table, number.c_str(), &file, 0) < 0) return;
    ++found_.descriptors;
    const auto is_new_in = [&](FileIds& ids) {
      return ids.emplace(file.st_dev, file.st_ino).second;
    };
    const auto details = [&] { return read_file(proc + "fdinfo/" + number); };
    if (S_ISFIFO(file.st_mode)) {
      if (is_new_in(seen_)) ++found_.pipes;
    } else if (S_ISSOCK(file.st_mode)) {
      if (!is_new_in(seen_)) return;
      ++found_.sockets;
      found_.in_flight += number_after(details(), "\nscm_fds:");
    } else if (S_ISREG(file.st_mode) && file.st_nlink == 0) {
      if (is_measured(read_link(table, number)) && is_new_in(deleted_)) {
        found_.deleted_bytes += static_cast<uint64_t>(file.st_blocks) * 512;
      }
    } else if (file.st_size == 0) {
      const std::string kind = read_link(table, number);
      const bool is_inotify = kind == "anon_inode:inotify";
      if (is_inotify || kind == "anon_inode:[eventpoll]")
        add_watches(number, details(), is_inotify);
    }
  }

  // All epoll and inotify instances share one inode, so the inode cannot tell them apart. An
  // instance that a fork has inherited is recognised by having the same fd number and the same
  // watches.
  void add_watches(const std::string& number, const std::string& details, bool is_inotify) {
    if (!watchers_.emplace(to_number(number), std::hash<std::string>()(details)).second) return;
    const auto watches = static_cast<uint64_t>(std::ranges::count(details, '\n'));
    found_.watch_bytes += is_inotify ? kInotifyQueueBytes + (watches * kInotifyWatchBytes)
                                     : watches * kEpollWatchBytes;
  }

  // A line of /proc/PID/maps is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
  void add_mapping(std::string_view line) {
    ++found_.mappings;
    const bool is_named_memory = line.find(" [anon_shmem:") != std::string_view::npos;
    if (!is_named_memory && !line.ends_with(" (deleted)")) return;
    const Strings fields = split(line, ' ');
    if (fields.size() < 6) return;
    const std::string_view path = line.substr(std::min(line.find('/'), line.size()));
    const bool is_memory = fields[5].starts_with("[anon_shmem:") || path == "/dev/zero (deleted)";
    if (!is_memory && !is_measured(path)) return;
    const uint64_t length =
        to_number(line.substr(line.find('-') + 1), 16) - to_number(fields[0], 16);
    uint64_t& extent =
        (is_memory ? found_.shared_mappings : found_.deleted_mappings)[to_number(fields[4])];
    extent = std::max(extent, to_number(fields[2], 16) + length);
  }

  Strings prefixes_;
  FileIds seen_;
  FileIds deleted_;
  FileIds watchers_;
  OpenFiles found_;
};

}  // namespace

uint64_t activity_of(const std::vector<ProcessInfo>& processes) {
  uint64_t activity = 0;
  for (const ProcessInfo& process : processes) {
    activity += static_cast<uint64_t>(process.pid) + process.minor_faults + process.cpu_ticks;
  }
  return activity;
}

const OpenFiles& OpenFileScanner::scan(const std::vector<ProcessInfo>& processes) {
  const uint64_t activity = activity_of(processes);
  if (std::exchange(activity_, activity) == activity) return found_;
  FileScan files(folders_);
  for (const ProcessInfo& process : processes) files.add(process);
  return found_ = files.finish();
}

}  // namespace sandhost::guest
