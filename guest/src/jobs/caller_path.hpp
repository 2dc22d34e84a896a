// A path that the caller has given to a file job, and the rights with which the guest may use it.
#pragma once

#include <functional>
#include <string>

#include "files/path_resolver.hpp"
#include "jobs/sandbox_state.hpp"
#include "posix/fd.hpp"

namespace sandhost::guest {

// A relative path stays within the workspace. An absolute one may lead anywhere but /proc and /dev,
// and outside the workspace it has only the rights that the code has. The methods throw on failure.
class CallerPath {
 public:
  // `sandbox` must outlive the path.
  CallerPath(const SandboxState& sandbox, std::string path);

  bool is_outside() const { return is_outside_; }
  // Returns the path in quotes, for a message.
  std::string quoted() const;

  // These do what PathResolver's methods of the same names do.
  ResolvedPath resolve(PathResolver::Lookup lookup) const;
  Fd open_file() const;
  Fd open_folder() const;

  // Calls `work` with the rights that apply to this path. Whatever makes, moves or removes a file
  // at a resolved path must go through here.
  void act(const std::function<void()>& work) const;

 private:
  const PathResolver& resolver() const {
    return is_outside_ ? sandbox_.file_system : sandbox_.workspace;
  }

  const SandboxState& sandbox_;
  std::string path_;
  bool is_outside_;
};

// Returns whether the open `folder` is the sandbox's root, which holds /proc and /dev.
bool is_root_folder(const Fd& folder);

}  // namespace sandhost::guest
