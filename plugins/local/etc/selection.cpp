#include "local/etc/selection.hpp"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "common/confinement/client/programs.hpp"
#include "local/etc/package_records.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::local {
namespace {

// Tools such as ldconfig, update-ca-certificates and `R CMD javareconf` write most of these.
constexpr std::string_view kEssentialPatterns =
    "ca-certificates/extracted crypto-policies debian_version fonts/fonts.conf "
    "java-*/security/java.security ld.so.cache ld.so.conf localtime matplotlibrc mime.types "
    "os-release pki/ca-trust/extracted pki/tls/certs protocols R/ldpaths R/Makeconf services "
    "ssl/cert.pem ssl/certs texmf/ls-R texmf/web2c/texmf.cnf timezone xml/*.xml xml/catalog";
// These would name the machine, say which services it runs, or change every program in a sandbox.
// /etc/profile would replace the sandbox's PATH in a login shell.
constexpr std::string_view kNeverShown =
    ".git fstab ld.so.preload machine-id profile resolv.conf rc0.d rc1.d rc2.d rc3.d rc4.d rc5.d "
    "rc6.d rcS.d runlevels systemd/system";
// A package manager leaves its own version of a file that was edited under one of these names.
constexpr std::string_view kOriginalSuffixes = ".apk-new .dpkg-dist .pacnew .rpmnew .ucf-dist";
constexpr const char* kUcfOriginals = "/var/lib/ucf/cache";
constexpr uint64_t kMaxEtcFileBytes = uint64_t{16} << 20;
constexpr size_t kFilesForEachDigestRun = 500;

bool is_within_any(const std::string& path, const Strings& folders) {
  return std::ranges::any_of(folders,
                             [&](const std::string& each) { return is_within(path, each); });
}

// Follows symlinks. A root caller can read more than a sandbox may.
bool is_public_file(const std::string& path, struct stat& status) {
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         (status.st_mode & S_IROTH) && std::cmp_less_equal(status.st_size, kMaxEtcFileBytes);
}

class EtcSelector {
 public:
  std::vector<EtcItem> select() && {
    for (const std::string& name : split(kNeverShown, ' ')) never_shown_.push_back("/etc/" + name);
    // The mount plan shows this folder as it is.
    never_shown_.emplace_back("/etc/alternatives");
    walk("/etc");
    walk(kUcfOriginals);
    for (const PackageManager& manager : package_managers()) {
      if (file_status(manager.database).size != 0) consult(manager);
    }
    for (const std::string& path : essential_) add_file(path, path);
    for (const auto& [path, changed] : files_) {
      if (is_within(path, "/etc") && is_wanted(path)) add_file(path, path, changed);
    }
    for (const std::string& path : vouched_for_) add_as_original(path);
    for (const std::string& path : folders_) {
      if (packaged_.contains(path) || is_within_any(path, essential_))
        items_.try_emplace(path, EtcItem{EtcKind::folder, path});
    }
    for (const std::string& path : symlinks_) add_symlink(path);
    std::vector<EtcItem> all;
    all.reserve(items_.size());
    for (auto& [path, item] : items_) all.push_back(std::move(item));
    return all;
  }

 private:
  void walk(const std::string& folder) {
    for (const std::string& name : list_folder(folder)) {
      const std::string path = std::string(folder).append("/").append(name);
      struct stat status{};
      // The digest programs would escape these characters in their output.
      if (name.find_first_of("\\\n\r") != std::string::npos || is_within_any(path, never_shown_) ||
          ::lstat(path.c_str(), &status) < 0) {
        continue;
      }
      if (S_ISLNK(status.st_mode)) {
        symlinks_.push_back(path);
      } else if (S_ISDIR(status.st_mode) && (status.st_mode & S_IXOTH)) {
        folders_.push_back(path);
        walk(path);
      } else if (is_public_file(path, status)) {
        files_.emplace(path, file_status(path).changed);
      }
    }
  }

  // Maps each digest to the files that have it.
  std::unordered_map<std::string, Strings> digests_by(const char* program) const {
    std::unordered_map<std::string, Strings> found;
    for (auto next = files_.begin(); next != files_.end();) {
      Strings command{program};
      while (next != files_.end() && command.size() <= kFilesForEachDigestRun)
        command.push_back(next++->first);
      for (const std::string& line : split(confinement::output_of_system_program(command), '\n')) {
        const size_t space = line.find(' ');
        found[line.substr(0, space)].push_back(line.substr(space + 2));
      }
    }
    return found;
  }

  // A file counts as a package's if any package has shipped that content. This also covers the
  // templates that packages' scripts copy from /usr/share.
  void consult(const PackageManager& manager) {
    auto& digests = digests_[manager.digest_program];
    if (digests.empty()) digests = digests_by(manager.digest_program);
    std::string key;
    manager.read({.on_digest =
                      [&](std::string_view digest) {
                        const auto found = digests.find(key.assign(digest));
                        if (found == digests.end()) return;
                        vouched_for_.insert(found->second.begin(), found->second.end());
                        found->second.clear();
                      },
                  .on_path =
                      [&](std::string_view path) {
                        if (path.starts_with("/etc/")) packaged_.emplace(path);
                      }});
  }

  bool is_wanted(const std::string& path) const {
    if (is_within_any(path, essential_)) return true;
    // Anybody's empty file has the digest of some package's.
    return vouched_for_.contains(path) && (file_status(path).size != 0 || packaged_.contains(path));
  }

  // `examined` is when `source` had last changed before its digest was computed, or zero.
  void add_file(const std::string& source, const std::string& path, uint64_t examined = 0) {
    struct stat status{};
    if (items_.contains(path) || !is_public_file(source, status)) return;
    std::string content = read_file(source);
    const uint64_t changed = file_status(source).changed;
    if ((examined != 0 && changed != examined) || contains(content, " PRIVATE KEY-----")) return;
    const EtcKind kind = status.st_mode & S_IXOTH ? EtcKind::program : EtcKind::file;
    items_.emplace(path, EtcItem{kind, path, std::move(content), source == path ? changed : 0});
  }

  // Shows `source` in place of an edited file, if it is the package's own version of that file.
  void add_as_original(const std::string& source) {
    std::filesystem::path path = source;
    if (is_within(source, kUcfOriginals)) {
      std::string name = path.filename();
      std::ranges::replace(name, ':', '/');
      path = name;
    } else if (std::ranges::count(split(kOriginalSuffixes, ' '), path.extension().string()) != 0) {
      path.replace_extension();
    } else {
      return;
    }
    if (files_.contains(path)) add_file(source, path, files_.at(source));
  }

  // A symlink has no content, but its name could be private. It is shown only in a package's
  // folder, and only if it leads to something that is shown.
  void add_symlink(const std::string& path) {
    const std::string target = real_path(path);
    if (is_within_any(path, essential_)) {
      // On NixOS the way to the store leads through folders that are not shown.
      const std::string text = is_within(target, "/nix/store") ? target : read_link(path);
      items_.try_emplace(path, EtcItem{EtcKind::symlink, path, text});
      return;
    }
    const bool is_packaged =
        packaged_.contains(path) || packaged_.contains(std::filesystem::path(path).parent_path());
    if (is_packaged && (items_.contains(target) || is_within_any(target, system_folders_)))
      items_.try_emplace(path, EtcItem{EtcKind::symlink, path, read_link(path)});
  }

  const Strings essential_ = essential_etc_paths();
  const Strings system_folders_{"/usr", "/bin", "/sbin", "/lib", "/lib64"};
  Strings never_shown_;
  // This map has the files that others can read, and when each last changed.
  std::map<std::string, uint64_t> files_;
  Strings folders_;
  Strings symlinks_;
  std::map<std::string, std::unordered_map<std::string, Strings>> digests_;
  // The first set has the files whose content is a package's, and the second has packages' paths.
  std::set<std::string> vouched_for_;
  std::set<std::string> packaged_;
  std::map<std::string, EtcItem> items_;
};

}  // namespace

Strings essential_etc_paths() {
  Strings paths;
  for (const std::string& pattern : split(kEssentialPatterns, ' ')) {
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, ::globfree);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): only the expansion of `~` is unsafe
    if (::glob(("/etc/" + pattern).c_str(), 0, nullptr, &found) != 0) continue;
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) paths.emplace_back(path);
  }
  return paths;
}

std::vector<EtcItem> select_etc() {
  return EtcSelector().select();
}

}  // namespace sandhost::bundled::local
