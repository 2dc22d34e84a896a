#pragma once

#include <sys/types.h>

#include "base/os.hpp"

namespace sandhost::guest {

// The guest's command line, which the plugin writes.
struct Options {
  Strings programs;  // NAME=PATH
  Strings system_paths;
  Strings image_folders;
  pid_t adopt = 0;
  int landlock_fd = -1;
  int pause_fd = -1;
  int memory_events_fd = -1;
  uint64_t watch_memory = 0;
  uint64_t cgroup_memory = 0;
  uint64_t watch_disk = 0;
  uint64_t processes = 0;
  // What the engine was asked to put on the sandbox's cgroup.
  uint64_t expected_memory = 0;
  uint64_t expected_millicpus = 0;
  uint64_t expected_processes = 0;
  // The names of the limits that the user set.
  Strings required;
  // Where code can write, besides the workspace and $TMPDIR. --check-mounts finds these.
  Strings other_folders;
  bool checks_mounts = false;
  bool seal = false;
  bool on_gvisor = false;
  std::string cgroup;
  std::string workspace;
  std::string canary;
  std::string replay;
  uint64_t keep_ms = 0;
  bool kept = false;
  // What follows --template: the interpreter, then the modules to load.
  Strings template_arguments;
  bool help = false;

  static Options parse(const Strings& arguments);
  static std::string usage();
  // The command to execute for a language's program.
  std::string locate(const std::string& program) const;
};

}  // namespace sandhost::guest
