#include "common/ownership.hpp"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "common/os.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled {
namespace {

// MACHINE.PID.START
constexpr const char* kOwnerLabel = "sandhost/owner";
constexpr const char* kNeededLabel = "sandhost/needed-for";
constexpr std::chrono::seconds kMargin = 1min;
constexpr std::string_view kUnknown = "unknown";

// Names the place in which a pid means one process.
std::string this_machine() {
  const std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  if (boot.empty() || read_link("/proc/self") != std::to_string(::getpid()))
    return std::string(kUnknown);
  const std::string place = boot + read_file("/proc/sys/kernel/hostname") +
                            read_link("/proc/self/ns/pid") + read_link("/proc/self/ns/time");
  return text::digest(place).substr(0, 16);
}

// From field 3 of proc(5) on, or nothing.
Strings status_of(const std::string& pid) {
  const std::string line = read_file("/proc/" + pid + "/stat");
  return split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
}

constexpr size_t kThreadsField = 17;
constexpr size_t kStartField = 19;

bool is_alive(const std::string& pid, const std::string& start) {
  const Strings status = status_of(pid);
  if (status.size() <= kStartField) {  // It may be hidden from this user.
    const auto number = static_cast<pid_t>(std::strtol(pid.c_str(), nullptr, 10));
    return number <= 0 || ::kill(number, 0) == 0 || errno != ESRCH;
  }
  return status[kStartField] == start && !(status[0] == "Z" && status[kThreadsField] == "1");
}

std::string label_value(const Labels& labels, const char* key) {
  return labels.contains(key) ? labels.at(key) : "";
}

}  // namespace

Labels sandbox_labels(std::string_view id, Clock::duration needed_for) {
  const std::string pid = std::to_string(::getpid());
  const Strings status = status_of("self");
  return {
      {kKindLabel, "sandbox"},
      {kIdLabel, std::string(id)},
      {kOwnerLabel, this_machine() + "." + pid + "." +
                        (status.size() > kStartField ? status[kStartField] : "0")},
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
