// Turns the local backend's options into a mount plan, and says what would make that plan stale.
#pragma once

#include <cstdint>
#include <vector>

#include "common/change_watcher.hpp"
#include "common/confinement/client/mount_plan.hpp"
#include "local/options.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::local {

// What the guest and `sandhost doctor` need to know of the files, beyond the mount plan itself.
struct VisibleFiles {
  // The NAME=VALUE entries with which programs find the `python_path` and the GPUs' libraries.
  Strings environment;
  // The interpreters' and packages' folders that lie outside the system's own.
  Strings installations;
  // The names of the Python distributions that are hidden.
  Strings hidden_distributions;
  // The machine's files from which the sandboxes' /etc was worked out.
  Strings etc_inputs;
  // The reason why packages' files in /etc are not shown, or an empty string if they are.
  std::string etc_problem;
  // Whether /mnt/data leads to the workspace.
  bool has_mnt_data = false;
};

// Adds to `plan` the options' programs, mounts and Python folders, and the first `gpus` of their
// GPUs, and hides their distributions. Adds the toolchains and the packages' files in /etc too.
// Throws plugin::Error for a mistake in the options.
VisibleFiles add_visible_files(confinement::MountPlan& plan, const LocalOptions& options,
                               uint32_t gpus);

// Returns everything that, if it changed, would make a new plan differ from `plan`.
std::vector<ChangeWatcher::Subject> subjects_to_watch(const confinement::MountPlan& plan,
                                                      const VisibleFiles& visible);

// Returns where on the host each of the plan's paths is.
std::vector<MappedPath> mapped_paths(const confinement::MountPlan& plan);

}  // namespace sandhost::bundled::local
