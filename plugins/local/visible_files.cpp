#include "local/visible_files.hpp"

#include <algorithm>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "local/distributions.hpp"
#include "local/etc/selection.hpp"
#include "local/etc/snapshot.hpp"
#include "local/gpus.hpp"
#include "posix/files.hpp"

namespace sandhost::bundled::local {
namespace {

using confinement::MountPlan;
using confinement::RootEntry;

// Code can run these from the caller's PATH, whichever languages the config has.
constexpr std::string_view kTools = "cargo cc c++ gcc g++ go java javac node npm Rscript rustc tsc";
// Packages' scripts generate these folders, which hold no settings.
constexpr std::string_view kGeneratedFolders =
    "/var/lib/aspell /var/lib/ghostscript /var/lib/texmf";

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

// OpenSSL does without a config that is missing, but node stops at one that it may not read.
void avoid_denied_openssl_config(const std::string& manifest, Strings& environment) {
  if (!contains(read_file(manifest), kOpenSslConfig + std::string("\n")) &&
      file_status(kOpenSslConfig).inode != 0) {
    environment.emplace_back("OPENSSL_CONF=/dev/null");
  }
}

// This step comes last, because the copy of /etc needs a place for each mount in it.
void add_etc(MountPlan& plan, VisibleFiles& visible) {
  std::vector<RootEntry> mounts;
  for (const RootEntry& entry : plan.entries()) {
    if (entry.target == "/etc") return;
    if (is_within(entry.target, "/etc")) mounts.push_back(entry);
  }
  visible.etc_inputs = etc_snapshot_inputs();
  try {
    EtcSnapshot snapshot = open_etc_snapshot(visible.etc_inputs, mounts);
    plan.set_etc(snapshot.tree(), snapshot.manifest(), std::move(snapshot.lock));
  } catch (const std::runtime_error& error) {
    visible.etc_problem = error.what();
    for (const std::string& path : essential_etc_paths()) {
      plan.add_if_present(
          path, file_status(path).is_folder ? RootEntry::Kind::bind : RootEntry::Kind::copy);
    }
  }
  if (!plan.uses_namespaces())
    avoid_denied_openssl_config(plan.etc_manifest(), visible.environment);
}

}  // namespace

VisibleFiles add_visible_files(MountPlan& plan, const LocalOptions& options, uint32_t gpus) {
  const Strings tools = split(kTools, ' ');
  // A tool that sandboxes cannot read must not stop the other languages, unless it is the default.
  for (const std::string& name : options.programs) {
    if (name == options.programs.front() || std::ranges::count(tools, name) == 0)
      plan.add_program(name);
  }
  for (const std::string& name : tools) plan.add_tool(name);
  for (const std::string& path : split(kGeneratedFolders, ' ')) plan.add_if_present(path);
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
  visible.has_mnt_data = plan.link_if_free("/mnt/data", plan.workspace());
  plan.link_if_free("/var/tmp", "/tmp");
  add_etc(plan, visible);
  return visible;
}

std::vector<ChangeWatcher::Subject> subjects_to_watch(const MountPlan& plan,
                                                      const VisibleFiles& visible) {
  using Aspect = ChangeWatcher::Aspect;
  const Strings& anchors = plan.configured_paths();
  std::vector<ChangeWatcher::Subject> subjects;
  subjects.reserve(anchors.size());
  for (const std::string& path : anchors) subjects.emplace_back(path, Aspect::anchor);
  for (const auto& program : plan.programs()) subjects.emplace_back(program.path, Aspect::content);
  for (const std::string& path : visible.etc_inputs) subjects.emplace_back(path, Aspect::content);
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
