#include "local/distributions.hpp"

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "posix/files.hpp"
#include "posix/linux/files.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;

// Returns the form in which pip compares names, which ignores case and the kind of separator.
std::string normalized_name(std::string_view name) {
  std::string normal;
  for (const char each : name) {
    const bool is_separator = each == '-' || each == '_' || each == '.';
    if (is_separator && normal.ends_with('_')) continue;
    normal += is_separator ? '_' : static_cast<char>(std::tolower(static_cast<uint8_t>(each)));
  }
  return normal;
}

bool is_metadata(std::string_view name) {
  return name.ends_with(".dist-info") || name.ends_with(".egg-info") || name.ends_with(".egg");
}

// Returns the NAME of a folder such as NAME-VERSION.dist-info or NAME.egg-info.
std::string distribution_of(const std::string& metadata) {
  return normalized_name(metadata.substr(0, std::min(metadata.find('-'), metadata.rfind('.'))));
}

// Returns the path in a line of a RECORD file, which is its first CSV field.
std::string recorded_path(const std::string& line) {
  if (!line.starts_with('"')) return line.substr(0, line.find(','));
  std::string path;
  for (size_t at = 1; at < line.size(); ++at) {
    // A quote ends the field, unless it is doubled.
    if (line[at] == '"') {
      ++at;
      if (line[at] != '"') break;
    }
    path += line[at];
  }
  return path;
}

// Finds the files to hide in one folder of distributions, such as site-packages, and adds them to
// a set that the caller owns.
class PackageFolder {
 public:
  PackageFolder(const std::string& path, std::set<std::string>& hidden)
      : path_(path), names_(list_folder(path)), hidden_(hidden) {}

  // Hides the distribution `name`, or if there is none, the module of that name. Returns whether
  // either was found.
  bool hide(const std::string& name) {
    Strings files;
    other_files_.clear();
    name_ = normalized_name(name);
    for (const std::string& each : names_) {
      if (!is_metadata(each) || distribution_of(each) != name_) continue;
      files.push_back(each);
      for (std::string& file : files_of(each)) files.push_back(std::move(file));
    }
    if (files.empty()) {
      files = files_of_module(name);
    } else {
      read_other_distributions();
    }
    for (const std::string& file : files) hide_file(fs::path(file).lexically_normal());
    if (!files.empty()) hide_pip_backups();
    return !files.empty();
  }

  // While pip replaces a package, it keeps the old one under a name that begins with a tilde.
  void hide_pip_backups() { hide_path("~*"); }

 private:
  Strings files_of_module(const std::string& module) const {
    Strings files;
    for (const std::string& each : names_) {
      const bool is_code = each.ends_with(".py") || each.ends_with(".pyc") || each.ends_with(".so");
      if (each == module || (is_code && each.starts_with(module + "."))) files.push_back(each);
    }
    return files;
  }

  // Returns a distribution's files, relative to this folder. An installer that writes no RECORD
  // writes installed-files.txt or top_level.txt.
  Strings files_of(const std::string& metadata) const {
    const auto lines = [&](const char* file) {
      return split(read_file(path_ / metadata / file), '\n');
    };
    Strings files;
    for (const std::string& line : lines("RECORD")) files.push_back(recorded_path(trimmed(line)));
    for (const std::string& line : lines("installed-files.txt"))
      files.push_back((fs::path(metadata) / trimmed(line)).lexically_normal());
    if (!files.empty()) return files;
    Strings modules = lines("top_level.txt");
    if (modules.empty()) modules.push_back(distribution_of(metadata));
    for (const std::string& module : modules) {
      for (std::string& file : files_of_module(trimmed(module))) files.push_back(std::move(file));
    }
    return files;
  }

  void read_other_distributions() {
    for (const std::string& each : names_) {
      if (!is_metadata(each) || distribution_of(each) == name_) continue;
      for (std::string& file : files_of(each)) other_files_.insert(std::move(file));
    }
  }

  bool is_shared_folder(const std::string& folder) const {
    const auto next = other_files_.lower_bound(folder + "/");
    return next != other_files_.end() && next->starts_with(folder + "/");
  }

  // Hides the outermost folder above `file` that no other distribution uses, which also covers
  // files that were put there after the installation. Outside the package folder, a folder must
  // also have the distribution's name. If no folder qualifies, only the file is hidden.
  void hide_file(const fs::path& file) {
    const bool is_outside = file.is_absolute() || file.string().starts_with("../");
    fs::path reached;
    for (const fs::path& part : file.parent_path()) {
      if (part == "__pycache__") return hide_bytecode(reached / file.filename());
      reached /= part;
      if ((!is_outside || normalized_name(part.string()) == name_) && !is_shared_folder(reached))
        return hide_path(reached);
    }
    // The distributions of an old-style namespace package all list its __init__.py.
    if (file.filename() == "__init__.py" || file.filename() == "." || file.filename().empty())
      return;
    hide_path(file);
    if (file.extension() == ".py") hide_bytecode(file);
  }

  void hide_bytecode(const fs::path& module) {
    const std::string name = module.filename();
    hide_path(module.parent_path() / "__pycache__" / (name.substr(0, name.find('.')) + ".*"));
  }

  void hide_path(const fs::path& relative) {
    if (!seen_.insert(relative).second) return;
    const fs::path path = path_ / relative;
    const std::string folder = real_path(path.parent_path());
    if (!folder.empty()) hidden_.insert(folder / path.filename());
  }

  fs::path path_;
  Strings names_;
  std::set<std::string>& hidden_;
  std::set<std::string> seen_;
  // These members hold the name of the distribution that is being hidden, and the files of the
  // rest.
  std::string name_;
  std::set<std::string> other_files_;
};

std::set<std::string> package_folders(Strings places) {
  places.insert(places.end(), {"/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"});
  std::set<std::string> folders;
  for (const fs::path place : places) {
    std::vector<fs::path> versions{place};
    for (const std::string& name : list_folder(place)) {
      if (name.starts_with("python3")) versions.push_back(place / name);
    }
    for (const fs::path& version : versions) {
      for (const char* name : {"site-packages", "dist-packages"})
        folders.insert(real_path(version / name));
    }
  }
  return folders;
}

}  // namespace

HiddenDistributions find_hidden_distributions(const LocalOptions& options,
                                              const Strings& installations) {
  std::set<std::string> paths;
  Strings names;
  for (const fs::path application : options.application) {
    const std::string name = application.filename();
    const auto has_that_name = [&](const std::string& each) {
      return normalized_name(each) == normalized_name(name);
    };
    if (std::ranges::any_of(options.show, has_that_name)) continue;
    PackageFolder folder(application.parent_path(), paths);
    if (folder.hide(name)) names.push_back(name);
    // A missing distribution is being upgraded. Hiding a path in its folder makes the backend watch
    // that folder, and so notice its return.
    folder.hide_pip_backups();
  }
  std::set<std::string> folders;
  if (!options.hide.empty()) folders = package_folders(installations);
  folders.insert(options.python_path.begin(), options.python_path.end());
  folders.erase("");
  for (const std::string& name : options.hide) {
    bool is_found = false;
    for (const std::string& folder : folders) is_found |= PackageFolder(folder, paths).hide(name);
    if (!is_found) {
      throw plugin::Error(SANDHOST_MISCONFIGURED,
                          "cannot hide '" + name +
                              "': no distribution or module of that name is installed. Give the "
                              "name that `pip list` shows, or take it out of `hide`");
    }
    names.push_back(name);
  }
  return {std::move(names), {paths.begin(), paths.end()}};
}

}  // namespace sandhost::bundled::local
