#include "common/confinement/client/view.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <cstdlib>

#include "common/confinement/client/gpus.hpp"
#include "common/confinement/client/programs.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;
using Way = Exposure::Way;

constexpr int kMaxLinks = 40;

// What programs need from /etc. None of it holds a secret.
constexpr std::string_view kEtcFiles =
    "debian_version inputrc ld.so.cache ld.so.conf localtime matplotlibrc mime.types os-release "
    "protocols services ssl/openssl.cnf timezone";
constexpr std::string_view kEtcFolders =
    "alternatives crypto-policies fonts pki/ca-trust pki/tls/certs R ssl/certs";
constexpr std::string_view kInstallationParts =
    "bin lib lib64 libexec include share pyvenv.cfg etc/fonts ssl/cacert.pem ssl/cert.pem";

[[noreturn]] void misconfigured(const std::string& why) {
  throw plugin::Error(SANDHOST_MISCONFIGURED, why);
}

Strings names_in(const fs::path& folder) {
  const Fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return list_folder(opened.get());
}

// Whether a program's prefix is also where a person keeps their own things.
bool is_personal(const fs::path& prefix) {
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): we never set any
  std::error_code ignored;
  return prefix.filename() == ".local" || prefix == "/root" || prefix.parent_path() == "/home" ||
         (home && fs::equivalent(prefix, home, ignored));
}

}  // namespace

View::View(const Settings& settings, bool use_namespaces, bool as_stranger, uint32_t gpus)
    : use_namespaces_(use_namespaces), as_stranger_(as_stranger) {
  add_system();
  const size_t of_system = exposures.size();
  for (const std::string& name : settings.programs) add_program(name);
  for (size_t i = of_system; i < exposures.size(); ++i)
    installations.push_back(exposures[i].target);
  for (const Exposure& mount : settings.mounts) add_mount(mount);
  for (const std::string& device : settings.devices) show(device);
  if (gpus) add_gpus(std::span(settings.gpus).first(gpus));
  std::string python_path;
  for (const std::string& folder : settings.python_path) {
    add_mount({Way::bind, folder, folder});
    installations.push_back(folder);
    python_path += (python_path.empty() ? "PYTHONPATH=" : ":") + folder;
  }
  if (!python_path.empty()) environment.push_back(python_path);
  environment.emplace_back("USER=sandbox");
  environment.push_back("PATH=" + search_path_ + "/usr/local/bin:/usr/bin:/bin");
  hidden = find_hidden_distributions(settings, installations);
}

std::vector<ChangeWatcher::Subject> View::sources() const {
  using Aspect = ChangeWatcher::Aspect;
  std::vector<ChangeWatcher::Subject> all;
  all.reserve(anchors_.size());
  for (const std::string& path : anchors_) all.emplace_back(path, Aspect::anchor);
  for (const std::string& program : programs)
    all.emplace_back(program.substr(program.find('=') + 1), Aspect::content);
  for (const Exposure& each : exposures) {
    if (each.way == Way::link || std::ranges::count(anchors_, each.source) != 0) continue;
    const bool is_read_once = each.way == Way::copy || each.source.ends_with("/pyvenv.cfg");
    all.emplace_back(each.source, is_read_once ? Aspect::content : Aspect::identity);
  }
  // These are shown entry by entry. Python makes do without a cache that is out of date.
  for (const std::string& path : hidden.paths) {
    const fs::path folder = fs::path(path).parent_path();
    if (folder.filename() != "__pycache__") all.emplace_back(folder, Aspect::entries);
  }
  return all;
}

std::vector<MappedPath> View::mapped_paths() const {
  std::vector<MappedPath> all;
  all.reserve(exposures.size());
  for (const Exposure& each : exposures)
    all.push_back({each.way == Way::link ? each.target : each.source, each.target});
  return all;
}

bool View::shows(const std::string& path) const {
  return std::ranges::any_of(exposures,
                             [&](const Exposure& each) { return is_within(path, each.target); });
}

void View::show(const fs::path& path, Way way) {
  struct stat status{};
  if (shows(path) || ::stat(path.c_str(), &status) < 0) return;
  if (way == Way::copy && !(S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))) return;
  const std::string text = way == Way::link ? read_link(path) : "";
  if (way == Way::link && text.empty()) way = Way::bind;
  exposures.push_back({way, way == Way::link ? text : path.string(), path});
}

void View::add_system() {
  show("/usr");
  for (const char* path : {"/bin", "/sbin", "/lib", "/lib32", "/lib64"}) show(path, Way::link);
  const fs::path etc = "/etc";
  for (const std::string& name : split(kEtcFiles, ' ')) show(etc / name, Way::copy);
  for (const std::string& name : split(kEtcFolders, ' ')) show(etc / name);
  for (const std::string& name : names_in(etc)) {
    if (name.starts_with("python3")) show(etc / name / "sitecustomize.py", Way::copy);
    if (name.starts_with("java-")) show(etc / name);
  }
  for (const char* path : {"/sys/devices/system/cpu", "/var/cache/fontconfig", "/nix/store"})
    show(path);
}

void View::require_access(const fs::path& path) const {
  if (!as_stranger_) return;
  struct stat status{};
  // With namespaces, the folders above it are our own.
  const bool open = use_namespaces_
                        ? ::stat(path.c_str(), &status) == 0 && (status.st_mode & S_IROTH)
                        : is_open_to_all(path);
  if (!open) {
    misconfigured("sandboxes never run as root, and other users cannot read " + path.string() +
                  ". Open it to them (chmod o+rX" +
                  (use_namespaces_ ? "" : ", and o+x on the folders above it") +
                  "), or run sandhost as an ordinary user");
  }
}

void View::add_program(const std::string& name) {
  fs::path program = find_program(name, as_stranger_ && !use_namespaces_);
  if (program.empty()) {
    if (name.starts_with('/')) {
      misconfigured("there is no program at " + name + "; mend the path in the config");
    }
    missing_programs.push_back(name);
    return;
  }
  require_access(program);
  programs.push_back(name + "=" + program.string());
  if (!shows(program)) anchors_.push_back(program.parent_path());
  if (!shows(program) || is_within(program.string(), "/usr/local")) {
    const std::string folder = program.parent_path().string() + ":";
    if (folder != "/usr/local/bin:") search_path_ += folder;
  }
  // A venv's python is a chain of symlinks, and needs every installation along it.
  for (int links = 0; links < kMaxLinks && !program.empty(); ++links) {
    std::error_code ignored;
    const fs::path folder = fs::canonical(program.parent_path(), ignored);
    add_installation(program);
    add_installation(folder / program.filename());
    const std::string next = read_link(program);
    program = next.empty() ? fs::path() : (folder / next).lexically_normal();
  }
}

void View::add_installation(const fs::path& program) {
  if (shows(program)) return;
  const fs::path prefix = program.parent_path().parent_path();
  if (program.parent_path().filename() == "bin" && !is_personal(prefix)) {
    for (const std::string& part : split(kInstallationParts, ' ')) show(prefix / part);
    const std::string base = venv_setting(prefix, "home");
    if (base.starts_with('/')) add_installation(fs::path(base) / program.filename());
    return;
  }
  show(program, Way::link);
  if (!read_link(program).empty()) return;
  for (const std::string& name : names_in(prefix / "lib")) {
    if (name.starts_with("python3") || name.starts_with("libpython")) show(prefix / "lib" / name);
  }
}

void View::add_gpus(std::span<const std::string> devices) {
  for (const std::string& device : devices) {
    require_access(device);
    show(device);
  }
  for (const std::string& path : driver_files()) show(path);
  std::string libraries;
  for (const std::string& folder : driver_library_folders()) {
    show(folder);
    libraries.append(libraries.empty() ? "LD_LIBRARY_PATH=" : ":").append(folder);
  }
  if (!libraries.empty()) environment.push_back(libraries);
}

void View::add_mount(Exposure mount) {
  std::error_code ignored;
  if (!fs::exists(mount.source, ignored)) {
    misconfigured("cannot mount " + mount.source +
                  ": it does not exist; mend the path in the config");
  }
  require_access(mount.source);
  anchors_.push_back(mount.source);
  const std::string asked = std::exchange(mount.target, fs::path(mount.target).lexically_normal());
  if (mount.target.size() > 1 && mount.target.ends_with('/')) mount.target.pop_back();
  const bool moved = mount.source != mount.target;
  if (!moved && shows(mount.target)) return;
  const auto reserved = [&](const char* folder) { return is_within(mount.target, folder); };
  if (!mount.target.starts_with('/') || mount.target == "/" || mount.target == "/tmp" ||
      reserved("/proc") || reserved("/dev") || (moved && reserved("/workspace"))) {
    misconfigured("cannot mount at '" + asked +
                  "': give an absolute `target` of its own, such as /data");
  }
  if (moved && !use_namespaces_) {
    misconfigured("without user namespaces, " + mount.source +
                  " can be shown only where it is: take out its `target`");
  }
  exposures.push_back(std::move(mount));
}

}  // namespace sandhost::bundled::local
