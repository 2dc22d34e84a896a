// Judges what a guest has found about the place where it was started, and chooses its flags.
#pragma once

#include <sandhost/plugin.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "options.hpp"

namespace sandhost::bundled::command {

// The line that the guest prints for --survey. <sandhost/guest.h> lists its names.
class Findings {
 public:
  explicit Findings(std::string_view line);

  // Throws plugin::Error, with the cause and the cure, if code must not run there, or if anything
  // that `options` states is not so.
  void check(const CommandOptions& options) const;
  // Returns the guest's flags, each followed by a NUL, and then one more NUL.
  std::string answer(const CommandOptions& options, const sandhost_sandbox_spec& spec) const;

 private:
  // Returns an empty string for a name that the guest did not give.
  std::string value(std::string_view name) const;
  bool is_on_this_machine() const;
  bool shares_namespace(const std::string& kind) const;
  // Each of these returns what is wrong and how to mend it, or an empty string.
  std::string network_fault() const;
  std::string user_fault() const;
  std::string folder_fault() const;
  std::string fault_in_claim(const std::string& claim) const;

  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace sandhost::bundled::command
