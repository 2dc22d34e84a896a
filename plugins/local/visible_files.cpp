#include "local/visible_files.hpp"

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "local/distributions.hpp"
#include "local/gpus.hpp"

namespace sandhost::bundled::local {
namespace {

using confinement::MountPlan;
using confinement::RootEntry;

void add_search_path(Strings& environment, const std::string& name, const Strings& folders) {
  std::string entry;
  for (const std::string& folder : folders) {
    entry.append(entry.empty() ? name + "=" : ":").append(folder);
  }
  if (!entry.empty()) environment.push_back(entry);
}

void add_gpus(MountPlan& plan, std::span<const std::string> devices, Strings& environment) {
  for (const std::string& device : devices) {
    plan.require_access(device);
    plan.add_if_present(device);
  }
  for (const std::string& path : gpu_driver_files()) plan.add_if_present(path);
  const Strings libraries = gpu_library_folders();
  for (const std::string& folder : libraries) plan.add_if_present(folder);
  add_search_path(environment, "LD_LIBRARY_PATH", libraries);
}

}  // namespace

VisibleFiles add_visible_files(MountPlan& plan, const LocalOptions& options, uint32_t gpus) {
  for (const std::string& name : options.programs) plan.add_program(name);
  VisibleFiles visible{.installations = plan.installations()};
  for (const MountOption& mount : options.mounts) plan.add_mount(mount.source, mount.target);
  if (gpus) add_gpus(plan, std::span(options.gpus).first(gpus), visible.environment);
  for (const std::string& folder : options.python_path) {
    plan.add_mount(folder, folder);
    visible.installations.push_back(folder);
  }
  add_search_path(visible.environment, "PYTHONPATH", options.python_path);
  HiddenDistributions hidden = find_hidden_distributions(options, visible.installations);
  plan.set_hidden_paths(std::move(hidden.paths));
  visible.hidden_distributions = std::move(hidden.names);
  return visible;
}

std::vector<ChangeWatcher::Subject> subjects_to_watch(const MountPlan& plan) {
  using Aspect = ChangeWatcher::Aspect;
  const Strings& anchors = plan.configured_paths();
  std::vector<ChangeWatcher::Subject> subjects;
  subjects.reserve(anchors.size());
  for (const std::string& path : anchors) subjects.emplace_back(path, Aspect::anchor);
  for (const auto& program : plan.programs()) subjects.emplace_back(program.path, Aspect::content);
  for (const RootEntry& entry : plan.entries()) {
    if (entry.kind == RootEntry::Kind::symlink || std::ranges::count(anchors, entry.source) != 0) {
      continue;
    }
    const bool is_read_once =
        entry.kind == RootEntry::Kind::copy || entry.source.ends_with("/pyvenv.cfg");
    subjects.emplace_back(entry.source, is_read_once ? Aspect::content : Aspect::identity);
  }
  // A folder that holds a hidden path is shown entry by entry, so a new entry would be missing.
  // __pycache__ is not watched, because Python does without a cache that is out of date.
  for (const std::string& path : plan.hidden_paths()) {
    const std::filesystem::path folder = std::filesystem::path(path).parent_path();
    if (folder.filename() != "__pycache__") subjects.emplace_back(folder, Aspect::entries);
  }
  return subjects;
}

std::vector<MappedPath> mapped_paths(const MountPlan& plan) {
  std::vector<MappedPath> paths;
  paths.reserve(plan.entries().size());
  for (const RootEntry& entry : plan.entries()) {
    const bool is_symlink = entry.kind == RootEntry::Kind::symlink;
    paths.push_back({is_symlink ? entry.target : entry.source, entry.target});
  }
  return paths;
}

}  // namespace sandhost::bundled::local
