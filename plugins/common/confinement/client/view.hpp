// Decides what of the host a backend's sandboxes see.
#pragma once

#include <filesystem>
#include <span>

#include "common/change_watcher.hpp"
#include "common/confinement/client/distributions.hpp"

namespace sandhost::bundled::local {

class View {
 public:
  // `as_stranger`: sandboxes run as a user who owns nothing.
  View(const Settings& settings, bool use_namespaces, bool as_stranger, uint32_t gpus);

  // All that would make a new view differ from this one, if it changed.
  std::vector<ChangeWatcher::Subject> sources() const;
  std::vector<MappedPath> mapped_paths() const;

  std::vector<Exposure> exposures;
  HiddenDistributions hidden;
  // NAME=PATH for each program that was found.
  Strings programs;
  Strings missing_programs;
  // The parts of their installations that lie outside the system's folders.
  Strings installations;
  Strings environment;

 private:
  void add_system();
  void add_program(const std::string& name);
  void add_installation(const std::filesystem::path& program);
  void add_gpus(std::span<const std::string> devices);
  void add_mount(Exposure mount);
  // Shows a path where it is, if it exists and is not shown already.
  void show(const std::filesystem::path& path, Exposure::Way way = Exposure::Way::bind);
  bool shows(const std::string& path) const;
  void require_access(const std::filesystem::path& path) const;

  bool use_namespaces_;
  bool as_stranger_;
  std::string search_path_;
  // The paths that the config gives, which are the likeliest to be replaced.
  Strings anchors_;
};

}  // namespace sandhost::bundled::local
