#pragma once

#include "common/os.hpp"

namespace sandhost::bundled::local {

// Who root's sandboxes run as: this plus the host's pid, which is above the ranges that
// distributions and container engines give out, or else nobody.
inline constexpr unsigned kFirstStranger = 2'100'000'000;
inline constexpr unsigned kNobody = 65534;

// One thing of the host's that sandboxes see.
struct Exposure {
  enum class Way : char {
    bind = 'b',
    copy = 'c',  // A small file, which spares every sandbox a mount.
    link = 'l',  // A symlink whose text is `source`.
  };
  Way way;
  std::string source;
  std::string target;
};

// The helper's command line. It is all that the helper needs to begin.
struct Mode {
  bool use_namespaces = true;
  // Who sandboxes run as. Zero: whoever started the helper.
  unsigned user = 0;
};

// The helper's first message, which the plugin works out while the helper starts.
struct Plan {
  std::string guest;
  std::string fork_library;
  // With namespaces, its path in the sandbox. Without, the folder to make each one under.
  std::string workspace;
  // A group that sandboxes keep when the caller is root, or zero.
  unsigned group = 0;
  // Removed when the helper ends.
  Strings cgroups;
  std::vector<Exposure> view;
  // What is left out of the view, in the form that HiddenPaths takes.
  Strings hidden;
  // For the mark on each PrivateFolder.
  std::string owner;

  // Strings that each begin with a letter that says whose they are.
  std::string encode() const {
    std::string bytes = 'p' + guest + '\0' + 'f' + fork_library + '\0' + 'w' + workspace + '\0';
    bytes += 'G' + std::to_string(group) + '\0';
    for (const std::string& cgroup : cgroups) bytes += 'g' + cgroup + '\0';
    bytes += 'o' + owner + '\0';
    for (const std::string& path : hidden) bytes += 'h' + path + '\0';
    for (const Exposure& each : view) {
      bytes += static_cast<char>(each.way) + each.source + '\0' + 't' + each.target + '\0';
    }
    return bytes;
  }

  static Plan decode(std::string_view bytes) {
    Plan plan;
    for (const std::string& each : split(bytes, '\0')) {
      const std::string text = each.substr(1);
      switch (each[0]) {
        case 'p': plan.guest = text; break;
        case 'f': plan.fork_library = text; break;
        case 'w': plan.workspace = text; break;
        case 'G': plan.group = static_cast<unsigned>(std::stoul(text)); break;
        case 'g': plan.cgroups.push_back(text); break;
        case 'h': plan.hidden.push_back(text); break;
        case 'o': plan.owner = text; break;
        case 't': plan.view.back().target = text; break;
        default: plan.view.push_back({static_cast<Exposure::Way>(each[0]), text, {}});
      }
    }
    return plan;
  }
};

}  // namespace sandhost::bundled::local
