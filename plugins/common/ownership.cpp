#include "common/ownership.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "posix/files.hpp"
#include "posix/linux/procfs.hpp"
#include "posix/strings.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled {
namespace {

// The value of this label is MACHINE.PID.START, where START is the process's start time.
constexpr const char* kOwnerLabel = "sandhost/owner";
constexpr const char* kNeededLabel = "sandhost/needed-for";
constexpr std::chrono::seconds kMargin = 1min;
constexpr std::string_view kUnknown = "unknown";

// Returns an id of this boot and these namespaces, within which a pid and a start time name one
// process.
std::string this_machine() {
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  if (boot.empty() || read_link("/proc/self") != std::to_string(::getpid()))
    return std::string(kUnknown);
  const std::string place = boot + read_file("/proc/sys/kernel/hostname") +
                            read_link("/proc/self/ns/pid") + read_link("/proc/self/ns/time");
  return text::digest(place).substr(0, 16);
}

bool is_alive(const std::string& pid, const std::string& start_tick) {
  if (const auto status = read_process_stat(pid)) {
    return std::to_string(status->start_tick) == start_tick && !status->has_exited();
  }
  // /proc may hide the process from this user.
  const auto number = static_cast<pid_t>(to_number(pid));
  return number <= 0 || ::kill(number, 0) == 0 || errno != ESRCH;
}

std::string label_value(const Labels& labels, const char* key) {
  return labels.contains(key) ? labels.at(key) : "";
}

}  // namespace

Labels sandbox_labels(std::string_view id, Clock::duration needed_for) {
  const std::string pid = std::to_string(::getpid());
  const uint64_t start_tick = read_process_stat("self").value_or(ProcessStat()).start_tick;
  return {
      {kKindLabel, "sandbox"},
      {kIdLabel, std::string(id)},
      {kOwnerLabel, this_machine() + "." + pid + "." + std::to_string(start_tick)},
      {kNeededLabel, std::to_string(std::chrono::ceil<std::chrono::seconds>(needed_for).count())}};
}

bool is_same_sandbox(const Labels& one, const Labels& other) {
  return one.contains(kOwnerLabel) &&
         label_value(one, kOwnerLabel) == label_value(other, kOwnerLabel) &&
         label_value(one, kIdLabel) == label_value(other, kIdLabel);
}

bool is_abandoned(const Labels& labels, bool is_running, std::chrono::seconds age) {
  if (label_value(labels, kKindLabel) != "sandbox") return false;
  if (!labels.contains(kOwnerLabel) || !labels.contains(kNeededLabel)) return false;
  const Strings owner = split(labels.at(kOwnerLabel), '.');
  if (owner.size() == 3 && owner[0] != kUnknown && owner[0] == this_machine()) {
    return !is_alive(owner[1], owner[2]);
  }
  const std::chrono::seconds needed(std::strtol(labels.at(kNeededLabel).c_str(), nullptr, 10));
  return !is_running && age - kMargin > needed;
}

}  // namespace sandhost::bundled
