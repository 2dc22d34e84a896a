#include "common/confinement/client/distributions.hpp"

#include <fcntl.h>

#include <sandhost/plugin.hpp>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/confinement/helper/hiding.hpp"

namespace sandhost::bundled::local {
namespace {

namespace fs = std::filesystem;

// Names are equal whatever their case and their separators, as pip compares them.
std::string normal_name(std::string_view name) {
  std::string normal;
  for (const char each : name) {
    const bool is_separator = each == '-' || each == '_' || each == '.';
    if (is_separator && normal.ends_with('_')) continue;
    normal += is_separator ? '_' : static_cast<char>(std::tolower(static_cast<uint8_t>(each)));
  }
  return normal;
}

Strings entry_names(const fs::path& folder) {
  const Fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return list_folder(opened.get());
}

bool is_metadata(std::string_view name) {
  return name.ends_with(".dist-info") || name.ends_with(".egg-info") || name.ends_with(".egg");
}

// NAME-VERSION.dist-info, or NAME.egg-info.
std::string distribution_of(const std::string& metadata) {
  return normal_name(metadata.substr(0, std::min(metadata.find('-'), metadata.rfind('.'))));
}

// The first field of a line of CSV.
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

// A folder that distributions are installed in, such as site-packages.
class PackageFolder {
 public:
  PackageFolder(const std::string& path, std::set<std::string>& hidden)
      : path_(path), names_(entry_names(path)), hidden_(hidden) {}

  // A name that no distribution has may be a module's. Returns whether anything was found.
  bool hide(const std::string& name) {
    Strings files;
    others_.clear();
    name_ = normal_name(name);
    for (const std::string& each : names_) {
      if (!is_metadata(each) || distribution_of(each) != name_) continue;
      files.push_back(each);
      for (std::string& file : files_of(each)) files.push_back(std::move(file));
    }
    if (files.empty()) {
      files = files_of_module(name);
    } else {
      read_others();
    }
    for (const std::string& file : files) hide_file(fs::path(file).lexically_normal());
    if (!files.empty()) hide_stashes();
    return !files.empty();
  }

  // While pip replaces a package, the old one has a name that begins with a tilde.
  void hide_stashes() { hide_path("~*"); }

 private:
  Strings files_of_module(const std::string& module) const {
    Strings files;
    for (const std::string& each : names_) {
      const bool is_code = each.ends_with(".py") || each.ends_with(".pyc") || each.ends_with(".so");
      if (each == module || (is_code && each.starts_with(module + "."))) files.push_back(each);
    }
    return files;
  }

  // Relative to this folder. Installers that keep no RECORD keep one of the other two lists.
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

  void read_others() {
    for (const std::string& each : names_) {
      if (!is_metadata(each) || distribution_of(each) == name_) continue;
      for (std::string& file : files_of(each)) others_.insert(std::move(file));
    }
  }

  bool is_shared_folder(const std::string& folder) const {
    const auto next = others_.lower_bound(folder + "/");
    return next != others_.end() && next->starts_with(folder + "/");
  }

  // Hides the outermost folder that is this distribution's alone, and so also the files that were
  // put there after it was installed. Outside this folder, only one that bears its name is its own.
  void hide_file(const fs::path& file) {
    const bool is_outside = file.is_absolute() || file.string().starts_with("../");
    fs::path reached;
    for (const fs::path& part : file.parent_path()) {
      if (part == "__pycache__") return hide_bytecode(reached / file.filename());
      reached /= part;
      if ((!is_outside || normal_name(part.string()) == name_) && !is_shared_folder(reached))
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
  // The distribution that is being hidden, and the files of all the others.
  std::string name_;
  std::set<std::string> others_;
};

std::set<std::string> package_folders(Strings places) {
  places.insert(places.end(), {"/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"});
  std::set<std::string> folders;
  for (const fs::path place : places) {
    std::vector<fs::path> versions{place};
    for (const std::string& name : entry_names(place)) {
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

HiddenDistributions find_hidden_distributions(const Settings& settings,
                                              const Strings& installations) {
  std::set<std::string> paths;
  Strings names;
  for (const fs::path application : settings.application) {
    const std::string name = application.filename();
    const auto is_it = [&](const std::string& each) {
      return normal_name(each) == normal_name(name);
    };
    if (std::ranges::any_of(settings.show, is_it)) continue;
    PackageFolder folder(application.parent_path(), paths);
    if (folder.hide(name)) names.push_back(name);
    // If it is missing, it is being upgraded, and this has the folder watched for its return.
    folder.hide_stashes();
  }
  std::set<std::string> folders;
  if (!settings.hide.empty()) folders = package_folders(installations);
  folders.insert(settings.python_path.begin(), settings.python_path.end());
  folders.erase("");
  for (const std::string& name : settings.hide) {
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
