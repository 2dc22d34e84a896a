#pragma once

#include "confine/os.hpp"

namespace sandhost::local {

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

// The helper's command line.
struct Plan {
  bool use_namespaces = true;
  // Who sandboxes run as. Zero: whoever started the helper.
  unsigned user = 0;
  std::string guest;
  std::string fork_library;
  // With namespaces, its path in the sandbox. Without, the folder to make each one under.
  std::string workspace;
  // Removed when the helper ends.
  Strings cgroups;
  std::vector<Exposure> view;

  Strings to_arguments() const {
    Strings arguments{use_namespaces ? "namespaces" : "landlock", std::to_string(user), guest,
                      fork_library, workspace};
    for (const std::string& cgroup : cgroups) arguments.insert(arguments.end(), {"g", cgroup, ""});
    for (const Exposure& each : view) {
      arguments.insert(arguments.end(),
                       {std::string(1, static_cast<char>(each.way)), each.source, each.target});
    }
    return arguments;
  }

  static Plan from_arguments(const Strings& arguments) {
    Plan plan{arguments.at(0) == "namespaces", static_cast<unsigned>(std::stoul(arguments.at(1))),
              arguments.at(2), arguments.at(3), arguments.at(4)};
    for (size_t i = 5; i + 2 < arguments.size(); i += 3) {
      if (arguments[i] == "g") {
        plan.cgroups.push_back(arguments[i + 1]);
      } else {
        plan.view.push_back(
            {static_cast<Exposure::Way>(arguments[i].at(0)), arguments[i + 1], arguments[i + 2]});
      }
    }
    return plan;
  }
};

}  // namespace sandhost::local
