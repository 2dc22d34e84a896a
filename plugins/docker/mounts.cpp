#include "docker/mounts.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include "common/container.hpp"
#include "posix/files.hpp"
#include "posix/strings.hpp"

namespace sandhost::bundled::docker {
namespace {

namespace fs = std::filesystem;

Json read_only_bind(const std::string& source, const std::string& target) {
  // A recursive bind would bring the mounts below the source along, still writable.
  return {{"Type", "bind"},
          {"Source", source},
          {"Target", target},
          {"ReadOnly", true},
          {"BindOptions", {{"NonRecursive", true}}}};
}

std::set<std::string> mount_points() {
  std::set<std::string> points;
  for (const std::string& line : split(read_file("/proc/self/mountinfo"), '\n')) {
    std::string path = split(line, ' ').at(4);
    // The kernel writes a space or a control character as a backslash and three octal digits.
    for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at)
      path.replace(at, 4, 1, static_cast<char>(std::stoi(path.substr(at + 1, 3), nullptr, 8)));
    points.insert(std::move(path));
  }
  return points;
}

std::string normalized_target(const Json& mount) {
  return (fs::path(text_at(mount, "Target")) / "").lexically_normal().parent_path();
}

}  // namespace

Json mount_of(const Json& entry) {
  const bool is_volume = entry.contains("volume");
  if (is_volume == entry.contains("source")) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "each of `mounts` needs either a `source` or a `volume`");
  }
  const std::string target = entry.value("target", text_at(entry, "source"));
  check_mount_target(target);
  if (!is_volume) return read_only_bind(text_at(entry, "source"), target);
  return {{"Type", "volume"}, {"Source", entry["volume"]}, {"Target", target}, {"ReadOnly", true}};
}

void require_sources(const Json& mounts) {
  for (const Json& mount : mounts) {
    const std::string source = text_at(mount, "Source");
    if (text_at(mount, "Type") != "bind" || ::access(source.c_str(), F_OK) == 0 || errno != ENOENT)
      continue;
    throw plugin::Error(
        SANDHOST_MISCONFIGURED,
        "the source " + source + " in `mounts` does not exist; make it, or correct the path");
  }
}

void require_plain_names(const Json& mounts) {
  for (const Json& mount : mounts) {
    for (const char* field : {"Source", "Target"}) {
      const std::string name = text_at(mount, field);
      if (name.find_first_of(",\"\n") == std::string::npos) continue;
      throw plugin::Error(SANDHOST_MISCONFIGURED,
                          "Podman's socket cannot mount '" + name +
                              "', which has a comma, a double quote or a line break; in `mounts`, "
                              "give a symlink as the `source`, and a `target` without them");
    }
  }
}

Json with_submounts(const Json& mounts) {
  Json all = mounts;
  if (mounts.empty()) return all;
  const std::set<std::string> points = mount_points();
  for (const Json& mount : mounts) {
    std::error_code error;
    const fs::path source = fs::canonical(text_at(mount, "Source"), error);
    if (error || text_at(mount, "Type") != "bind") continue;
    const std::string top = normalized_target(mount);
    for (const std::string& point : points) {
      const fs::path below = fs::path(point).lexically_relative(source);
      if (below == "." || *below.begin() == ".." || !fs::exists(point, error)) continue;
      const std::string target = top / below;
      const bool is_covered = std::ranges::any_of(mounts, [&](const Json& other) {
        const std::string place = normalized_target(other);
        return place.size() > top.size() && is_within(target, place);
      });
      if (!is_covered) all.push_back(read_only_bind(point, target));
    }
  }
  return all;
}

}  // namespace sandhost::bundled::docker
