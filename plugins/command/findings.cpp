#include "findings.hpp"

#include <sandhost/guest.hpp>
#include <sandhost/plugin.hpp>

#include "posix/files.hpp"
#include "posix/portability.hpp"

namespace sandhost::bundled::command {
namespace {

// Linux gives these fixed numbers to the namespaces that it starts with.
constexpr std::string_view kFirstIpcNamespace = "ipc:[4026531839]";
constexpr std::string_view kFirstUserNamespace = "user:[4026531837]";

std::string unless(bool holds, const char* fault) {
  return holds ? "" : fault;
}

}  // namespace

Findings::Findings(std::string_view line) {
  for (const std::string& word : split(line, ' ')) {
    if (const size_t equals = word.find('='); equals != std::string::npos)
      values_[word.substr(0, equals)] = word.substr(equals + 1);
  }
}

std::string Findings::value(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? "" : found->second;
}

bool Findings::is_on_this_machine() const {
  return value("boot") == trimmed(read_file("/proc/sys/kernel/random/boot_id"));
}

bool Findings::shares_namespace(const std::string& kind) const {
  const std::string found = value(kind);
  return found == kFirstIpcNamespace || found == kFirstUserNamespace ||
         (is_on_this_machine() && found == read_link("/proc/self/ns/" + kind));
}

// A machine that has only a loopback still has a network, on which its own services listen.
std::string Findings::network_fault() const {
  const std::string cure =
      "; give it a network namespace of its own, as `bwrap --unshare-net` does";
  if (!value("interface").empty())
    return "it has a network, since the interface " + value("interface") + " is up" + cure;
  if (value("sockets") != "0" || shares_namespace("net"))
    return "it shares a network with other programs" + cure;
  return {};
}

std::string Findings::user_fault() const {
  if (value("root") != "0") {
    return "it runs as root, inside its user namespace or outside it; log in as another user, or "
           "begin with `setpriv --reuid=65534 --regid=65534 --clear-groups`";
  }
  return unless(value("capabilities") == "0",
                "it has capabilities; drop them, as `bwrap --cap-drop ALL` does");
}

std::string Findings::folder_fault() const {
  const std::string state = value("workspace");
  if (state == "empty") return {};
  const char* cause = state == "taken"        ? "is in use by another sandbox"
                      : state == "unwritable" ? "is not writable"
                                              : "is not empty";
  return std::string("its working folder ") + cause +
         "; start it in a new one each time, as `bwrap --tmpfs /workspace --chdir /workspace` does";
}

std::string Findings::fault_in_claim(const std::string& claim) const {
  if (claim == SANDHOST_ABILITY_HOST_CPUS)
    return unless(is_on_this_machine(), "it runs on another machine");
  if (claim == SANDHOST_ABILITY_TERMINAL)
    return unless(value("ptmx") == "1", "it cannot open /dev/ptmx; add one, as `bwrap --dev` does");
  if (claim == SANDHOST_ABILITY_OWN_PIDS) {
    return unless(value("pid") == "1",
                  "it is not the first process of a pid namespace; make it so, as `bwrap "
                  "--unshare-pid --as-pid-1` does");
  }
  if (claim == SANDHOST_ABILITY_OWN_ROOT) {
    const FileStatus top = file_status("/");
    if (is_on_this_machine() &&
        value("top") == std::to_string(top.device) + ":" + std::to_string(top.inode)) {
      return "its / is this machine's; mount only the folders that code needs";
    }
    return unless(value("tmp") == "empty",
                  "its /tmp is not an empty, writable folder apart from the working folder; make "
                  "one, as `bwrap --tmpfs /tmp` does");
  }
  if (claim == "processes") {
    return unless(value("root") == "0" && !shares_namespace("user"),
                  "it is root or has no user namespace of its own, so its processes cannot be "
                  "counted; give it one, as `bwrap --unshare-user` does");
  }
  if (claim == "disk") return {};
  if (std::string fault = network_fault(); !fault.empty()) return fault;
  if (claim == SANDHOST_ABILITY_LOOPBACK)
    return unless(value("loopback") == "1", "its loopback is down; bring it up");
  return unless(
      !shares_namespace("ipc"),
      "it has no IPC namespace of its own, so its memory cannot be measured; give it one, "
      "as `bwrap --unshare-ipc` does");
}

void Findings::check(const CommandOptions& options) const {
  if (value("tty") == "1") {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "`start` gives the guest a terminal, which would alter its stream; ask for "
                        "none, as `ssh -T` does");
  }
  if (to_number(value("pid")) == 0) {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "the guest has no /proc in which to find the code's processes; mount one "
                        "for its pid namespace, as `bwrap --proc /proc` does");
  }
  if (!options.is_unconfined) {
    Strings faults{network_fault(), user_fault(), folder_fault()};
    std::erase(faults, "");
    if (!faults.empty()) {
      throw plugin::Error(
          SANDHOST_REFUSED,
          "the guest that `start` has started is not confined: " + join(faults, ". Also, ") +
              ". To run code there all the same, set the option `unconfined: true`");
    }
  }
  if (value("tmp") == "unwritable") {
    throw plugin::Error(SANDHOST_MISCONFIGURED,
                        "the guest cannot write to its /tmp or $TMPDIR; make one, as `bwrap "
                        "--tmpfs /tmp` does");
  }
  Strings faults;
  for (const Strings& claims : {options.abilities, options.enforces}) {
    for (const std::string& claim : claims) {
      if (const std::string fault = fault_in_claim(claim); !fault.empty())
        faults.push_back(std::string("`").append(claim).append("`, because ").append(fault));
    }
  }
  if (faults.empty()) return;
  throw plugin::Error(SANDHOST_REFUSED, "the guest cannot confirm " + join(faults, ". Nor ") +
                                            ". Or take that out of `abilities` or `enforces`");
}

std::string Findings::answer(const CommandOptions& options,
                             const sandhost_sandbox_spec& spec) const {
  plugin::GuestCommand flags;
  flags.seal();
  // A saved session holds $HOME and $TMPDIR, and waking it writes to them. They must therefore be
  // the sandbox's own. Without $HOME, the guest uses $TMPDIR for both.
  for (const std::string& name : options.variables) {
    if (name != "PATH") flags.unset(name);
  }
  // A /tmp that is taken may be the working folder itself.
  if (options.is_unconfined || value("tmp") == "taken") {
    flags.scratch("all");
  } else if (!options.states(SANDHOST_ABILITY_OWN_ROOT)) {
    flags.scratch("tmp");
  } else if (value("pid") != "1") {
    flags.supervise();
  }
  if (options.states("memory")) flags.watch_memory(spec.memory_bytes);
  if (options.states("disk")) flags.watch_disk(spec.disk_bytes);
  if (options.states("processes")) flags.processes(spec.processes);
  const std::string nul{'\0'};
  return join(flags.arguments(), nul).append(nul).append(nul);
}

}  // namespace sandhost::bundled::command
