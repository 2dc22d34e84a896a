#include "common/confinement/client/mount_plan.hpp"

#include <sys/stat.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <string_view>

#include "common/confinement/client/programs.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/process.hpp"

namespace sandhost::bundled::confinement {
namespace {

namespace fs = std::filesystem;
using Kind = RootEntry::Kind;

constexpr int kMaxSymlinks = 40;

// Only these parts of a program's prefix are shown, because the rest may be a user's project.
constexpr std::string_view kInstallationParts =
    "bin lib lib64 libexec include share pyvenv.cfg etc/fonts ssl/cacert.pem ssl/cert.pem";
// A prefix that has one of these holds a JDK or Go, which need more parts.
constexpr std::string_view kToolchainMarks = "lib/jvm.cfg pkg/tool";
constexpr std::string_view kToolchainParts = "conf jmods release api go.env pkg src VERSION";

[[noreturn]] void misconfigured(const std::string& why) {
  throw plugin::Error(SANDHOST_MISCONFIGURED, why);
}

// Returns whether a program's prefix is also where a person keeps their own files.
bool is_personal_folder(const fs::path& prefix) {
  const std::string home = get_env("HOME");
  std::error_code ignored;
  return prefix.filename() == ".local" || prefix == "/root" || prefix.parent_path() == "/home" ||
         (!home.empty() && fs::equivalent(prefix, home, ignored));
}

bool is_toolchain(const fs::path& prefix) {
  return std::ranges::any_of(split(kToolchainMarks, ' '), [&](const std::string& mark) {
    return file_status(prefix / mark).inode != 0;
  });
}

}  // namespace

MountPlan::MountPlan(bool use_namespaces, bool drops_root)
    : use_namespaces_(use_namespaces),
      drops_root_(drops_root),
      program_folders_(program_folders()) {
  add_system();
}

bool MountPlan::is_visible(const std::string& path) const {
  return std::ranges::any_of(entries_,
                             [&](const RootEntry& each) { return is_within(path, each.target); });
}

void MountPlan::add_if_present(const fs::path& path, Kind kind) {
  struct stat status{};
  if (is_visible(path) || ::stat(path.c_str(), &status) < 0) return;
  if (kind == Kind::copy && !(S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))) return;
  const std::string text = kind == Kind::symlink ? read_link(path) : "";
  if (kind == Kind::symlink && text.empty()) kind = Kind::bind;
  entries_.push_back({kind, kind == Kind::symlink ? text : path.string(), path});
}

void MountPlan::add_system() {
  add_if_present("/usr");
  for (const char* path : {"/bin", "/sbin", "/lib", "/lib32", "/lib64"})
    add_if_present(path, Kind::symlink);
  add_if_present("/etc/alternatives");
  for (const char* path : {"/sys/devices/system/cpu", "/var/cache/fontconfig", "/nix/store"})
    add_if_present(path);
}

void MountPlan::set_etc(const std::string& tree, const std::string& manifest, Fd lock) {
  if (use_namespaces_) {
    entries_.insert(entries_.begin(), {Kind::bind, tree, "/etc"});
  } else {
    etc_manifest_ = manifest;
  }
  etc_lock_ = std::move(lock);
}

// An interpreter that is installed under /workspace cannot be moved, so the workspace moves.
std::string MountPlan::workspace() const {
  return has_entry_within("/workspace") ? "/sandbox" : "/workspace";
}

bool MountPlan::link_if_free(const std::string& path, const std::string& target) {
  if (!use_namespaces_ || is_visible(path) || has_entry_within(path)) return false;
  entries_.push_back({Kind::symlink, target, path});
  return true;
}

bool MountPlan::has_entry_within(const std::string& folder) const {
  return std::ranges::any_of(entries_,
                             [&](const RootEntry& each) { return is_within(each.target, folder); });
}

bool MountPlan::is_readable(const std::string& path) const {
  if (!drops_root_) return true;
  struct stat status{};
  // With namespaces the helper makes the folders above the path, so only its own mode matters.
  return use_namespaces_ ? ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IROTH)
                         : is_world_readable(path);
}

void MountPlan::require_access(const fs::path& path) const {
  if (!is_readable(path)) {
    misconfigured("sandboxes never run as root, and other users cannot read " + path.string() +
                  ". Open it to them (chmod o+rX" +
                  (use_namespaces_ ? "" : ", and o+x on the folders above it") +
                  "), or run sandhost as an ordinary user");
  }
}

void MountPlan::add_program(const std::string& name) {
  const std::string program = find_program(name, drops_root_ && !use_namespaces_, program_folders_);
  if (program.empty()) {
    if (name.starts_with('/')) {
      misconfigured("there is no program at " + name + "; mend the path in the config");
    }
    missing_programs_.push_back(name);
    return;
  }
  require_access(program);
  add_found_program(name, program, false);
}

void MountPlan::add_tool(const std::string& name) {
  if (std::ranges::count(programs_, name, &FoundProgram::name) != 0) return;
  const std::string program = find_program(name, drops_root_ && !use_namespaces_, program_folders_);
  if (!program.empty() && is_readable(program)) add_found_program(name, program, true);
}

bool MountPlan::would_shadow_a_program(const fs::path& folder) const {
  return std::ranges::any_of(programs_, [&](const FoundProgram& each) {
    std::error_code ignored;
    const fs::path rival = folder / fs::path(each.path).filename();
    return fs::exists(rival, ignored) && !fs::equivalent(rival, each.path, ignored);
  });
}

std::string MountPlan::search_path() const {
  Strings folders = first_folders_;
  folders.insert(folders.end(), {"/usr/local/bin", "/usr/bin", "/bin"});
  folders.insert(folders.end(), last_folders_.begin(), last_folders_.end());
  return join(folders, ":");
}

void MountPlan::add_found_program(const std::string& name, std::string program, bool is_tool) {
  programs_.push_back({name, program});
  if (!is_visible(program) || is_within(program, "/usr/local")) {
    const std::string folder = fs::path(program).parent_path();
    if (!is_visible(program)) configured_paths_.push_back(folder);
    if (std::ranges::count(split(search_path(), ':'), folder) == 0)
      (is_tool && would_shadow_a_program(folder) ? last_folders_ : first_folders_)
          .push_back(folder);
  }
  const size_t first_new = entries_.size();
  // A venv's python is a chain of symlinks, and needs every installation along it.
  for (int links = 0; links < kMaxSymlinks && !program.empty(); ++links) {
    const size_t slash = program.rfind('/');
    const std::string& folder = real_folder(program.substr(0, slash));
    add_installation(program);
    add_installation(folder + program.substr(slash));
    const std::string next = read_link(program);
    program = normal_path(next.empty() || next[0] == '/' ? next : (folder + "/").append(next));
  }
  for (size_t i = first_new; i < entries_.size(); ++i) installations_.push_back(entries_[i].target);
}

const std::string& MountPlan::real_folder(const std::string& folder) {
  const auto [found, is_new] = real_folders_.try_emplace(folder);
  if (is_new) found->second = real_path(folder);
  return found->second;
}

void MountPlan::add_installation(const std::string& path) {
  if (is_visible(path)) return;
  const fs::path program = path;
  const fs::path prefix = program.parent_path().parent_path();
  if (program.parent_path().filename() == "bin" && !is_personal_folder(prefix)) {
    for (const std::string& part : split(kInstallationParts, ' ')) add_if_present(prefix / part);
    if (is_toolchain(prefix)) {
      for (const std::string& part : split(kToolchainParts, ' ')) add_if_present(prefix / part);
    }
    const std::string base = venv_setting(prefix, "home");
    if (base.starts_with('/')) add_installation(fs::path(base) / program.filename());
    return;
  }
  add_if_present(program, Kind::symlink);
  if (!read_link(program).empty()) return;
  for (const std::string& name : list_folder(prefix / "lib")) {
    if (name.starts_with("python3") || name.starts_with("libpython"))
      add_if_present(prefix / "lib" / name);
  }
}

void MountPlan::add_mount(const std::string& source, const std::string& target) {
  std::error_code ignored;
  if (!fs::exists(source, ignored)) {
    misconfigured("cannot mount " + source + ": it does not exist; mend the path in the config");
  }
  require_access(source);
  configured_paths_.push_back(source);
  RootEntry mount{Kind::bind, source, fs::path(target).lexically_normal()};
  if (mount.target.size() > 1 && mount.target.ends_with('/')) mount.target.pop_back();
  const bool moved = source != mount.target;
  if (!moved && is_visible(mount.target)) return;
  const auto reserved = [&](const char* folder) { return is_within(mount.target, folder); };
  if (!mount.target.starts_with('/') || mount.target == "/" || mount.target == "/tmp" ||
      reserved("/proc") || reserved("/dev") || (moved && reserved("/workspace"))) {
    misconfigured("cannot mount at '" + target +
                  "': give an absolute `target` of its own, such as /data");
  }
  if (moved && !use_namespaces_) {
    misconfigured("without user namespaces, " + source +
                  " can be shown only where it is: take out its `target`");
  }
  entries_.push_back(std::move(mount));
}

}  // namespace sandhost::bundled::confinement
