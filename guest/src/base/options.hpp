// The guest's parsed command line. <sandhost/guest.h> says what each flag means.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "posix/strings.hpp"

namespace sandhost::guest {

// Each member holds the value of one flag. The table in options.cpp pairs them.
struct GuestOptions {
  // Parses the arguments that follow the program's name. Throws std::runtime_error if a flag is
  // unknown or lacks its value.
  static GuestOptions parse(const Strings& arguments);
  // Returns the text of --help.
  static std::string usage();

  // Returns the path that --program gives for `program`, or else `program` itself.
  std::string resolve_program(const std::string& program) const;
  // Returns the folder with /proc's figures for the whole machine, which --size-files may cover.
  std::string machine_proc() const;
  // Returns the factor by which the wait for a job's first measurements is stretched. An emulator
  // must translate the code that measures, which takes as long as a short run.
  int slowdown() const { return emulated ? 32 : 1; }

  Strings programs;  // Each entry is NAME=PATH.
  Strings system_paths;
  std::string workspace;
  bool on_gvisor = false;
  bool emulated = false;
  bool dumpable = false;
  std::string link;

  uint64_t shown_memory = 0;
  uint64_t shown_cpus = 0;
  int first_cpu = -1;
  int size_calls_fd = -1;
  int size_files_fd = -1;

  uint64_t watch_memory = 0;
  uint64_t watch_disk = 0;
  Strings image_folders;  // These come from --watch-growth.
  std::string storage;
  uint64_t processes = 0;
  bool seal = false;
  int landlock_fd = -1;

  std::string cgroup;
  uint64_t cgroup_memory = 0;
  int memory_events_fd = -1;

  uint64_t expected_memory = 0;
  uint64_t expected_millicpus = 0;
  uint64_t expected_processes = 0;
  Strings required_limits;
  bool checks_mounts = false;
  // No flag sets this list. --check-mounts fills it with the folders where code can write, besides
  // the workspace and $TMPDIR.
  Strings writable_mounts;
  std::string canary;

  uint64_t keep_ms = 0;
  bool kept = false;

  bool resumable = false;  // --detached and --relayed set this too.
  uint64_t detached_ms = 0;
  bool attach = false;
  bool resume = false;
  Strings guarded_paths;

  bool survey = false;
  Strings unset_names;
  bool supervise = false;  // --scratch sets this too.
  std::string scratch;

  std::string relay_key;  // This comes from --relayed.
  std::string relay;
  std::string replay;
  pid_t adopt = 0;
  int pause_fd = -1;
  // The first argument names the interpreter, and the rest name the modules to preload.
  Strings template_arguments;

  bool help = false;
};

}  // namespace sandhost::guest
