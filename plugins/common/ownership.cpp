#include "common/ownership.hpp"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "posix/portability.hpp"
#include "posix/strings.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled {
namespace {

// The value of this label is MACHINE.PID.START, where START is the process's start time.
constexpr const char* kOwnerLabel = "sandhost/owner";
constexpr const char* kNeededLabel = "sandhost/needed-for";
constexpr std::chrono::seconds kMargin = 1min;
constexpr std::string_view kUnknown = "unknown";

// Returns an id of the place within which a pid and a start time name one process.
std::string this_machine() {
  const std::string scope = describe_pid_scope();
  return scope.empty() ? std::string(kUnknown) : text::digest(scope).substr(0, 16);
}

bool is_alive(const std::string& pid, const std::string& start) {
  const auto number = static_cast<pid_t>(to_number(pid));
  if (const auto life = read_process_life(number))
    return std::to_string(life->start) == start && !life->has_exited;
  // The process may be hidden from this user.
  return number <= 0 || ::kill(number, 0) == 0 || errno != ESRCH;
}

std::string label_value(const Labels& labels, const char* key) {
  return labels.contains(key) ? labels.at(key) : "";
}

}  // namespace

Labels sandbox_labels(std::string_view id, Clock::duration needed_for) {
  const std::string pid = std::to_string(::getpid());
  const uint64_t start = read_process_life(::getpid()).value_or(ProcessLife()).start;
  return {
      {kKindLabel, "sandbox"},
      {kIdLabel, std::string(id)},
      {kOwnerLabel, this_machine() + "." + pid + "." + std::to_string(start)},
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
