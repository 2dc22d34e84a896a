#include "jobs/held_script.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <utility>

#include "posix/fd.hpp"
#include "processes/drivers.hpp"

namespace sandhost::guest {
namespace {

// In these lists of variables, "*" stands for any ending.
//
// These choose the interpreter, or are read once by the dynamic loader or the C library.
constexpr std::string_view kSystemVariables =
    "PATH HOME TMPDIR LANG* LC_* LOCPATH NLSPATH GCONV_PATH TZ* LD_* GLIBC_* MALLOC_* _*";
// Bash sets these itself, or treats one that it inherits differently from one that is assigned.
constexpr std::string_view kBashVariables =
    "BASH* SHELL SHELLOPTS SHLVL POSIX* PWD OLDPWD IFS PS0 PS1 PS2 PS3 PS4 OPTARG OPTERR OPTIND "
    "UID EUID PPID GROUPS HOSTNAME HOSTTYPE HOSTFILE MACHTYPE OSTYPE RANDOM SRANDOM SECONDS EPOCH* "
    "LINENO FUNCNAME FUNCNEST DIRSTACK PIPESTATUS HIST* histchars COMP_* GLOBIGNORE GLOBSORT "
    "EXECIGNORE IGNOREEOF ignoreeof MAIL MAILCHECK MAILPATH TERM TERMCAP TERMINFO LINES COLUMNS "
    "TEXTDOMAIN* CHILD_MAX TMOUT EMACS INSIDE_EMACS";
// If the sandbox itself has one of these, Bash's hook would replace it or be affected by it.
constexpr std::string_view kBashHookVariables = "BASH* SHELLOPTS POSIX* SECONDS";
// node or one of its libraries reads these as it starts, or as the hook rehearses a run.
constexpr std::string_view kNodeVariables =
    "NODE_* UV_* V8_* ICU_* OPENSSL_* SSL_* CARES_* RES_OPTIONS LOCALDOMAIN FORCE_COLOR NO_COLOR "
    "WATCH_REPORT_DEPENDENCIES HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy";

// A script that has one of these words may look at something that the hook cannot put back: the
// first environment, a clock or a counter. With `dlopen` it may add an exit handler in C.
constexpr std::string_view kBashWords = "/environ";
constexpr std::string_view kNodeWords =
    "/proc/ /dev/fd performance perf_hooks async_hooks moduleLoadList dlopen";

// Bash reads its variables a byte at a time, so a new process is quicker for more than this.
constexpr size_t kMaxHeldVariableBytes = 8192;

bool has_word(std::string_view list, const auto& matches) {
  while (!list.empty()) {
    const std::string_view word = list.substr(0, list.find(' '));
    if (matches(word)) return true;
    list.remove_prefix(std::min(list.size(), word.size() + 1));
  }
  return false;
}

std::string_view variable_name(std::string_view entry) {
  return entry.substr(0, entry.find('='));
}

bool is_listed_variable(std::string_view list, std::string_view name) {
  return has_word(list, [&](std::string_view word) {
    return word.ends_with('*') ? name.starts_with(word.substr(0, word.size() - 1)) : name == word;
  });
}

bool is_identifier(std::string_view name) {
  constexpr std::string_view kCharacters =
      "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  return !name.empty() && name[0] > '9' && name.find_first_not_of(kCharacters) == name.npos;
}

// Returns whether setting a variable after the start has the same effect as inheriting it.
bool can_set_late(std::string_view name, bool is_bash) {
  // Only packages read this one.
  if (name == "NODE_ENV") return true;
  return is_identifier(name) && !is_listed_variable(kSystemVariables, name) &&
         !is_listed_variable(is_bash ? kBashVariables : kNodeVariables, name);
}

// The hook comes first, so that any other preload runs when the request is known.
void preload_in_node(Strings& environment) {
  constexpr std::string_view kPrefix = "NODE_OPTIONS=";
  const std::string option = std::string("--require=") + kDriverSourcePath;
  for (std::string& entry : environment) {
    if (!entry.starts_with(kPrefix)) continue;
    entry.insert(kPrefix.size(), option + " ");
    return;
  }
  environment.push_back(std::string(kPrefix) + option);
}

}  // namespace

bool HeldScript::is_possible(const protocol::Language& language, const Strings& environment) {
  if (language.driver != protocol::Driver::bash) return runs_on_node(language);
  return std::ranges::none_of(environment, [](const std::string& entry) {
    return is_listed_variable(kBashHookVariables, variable_name(entry));
  });
}

HeldScript::HeldScript(ProcessManager& manager, LaunchSpec launch,
                       const protocol::Language& language)
    : language_(language.name), workspace_(launch.folder) {
  // The workspace is the one folder that every policy lets the interpreter read.
  CreatedFile file = create_script_file(workspace_, ".sandhost-hold");
  hook_.emplace(file.path);
  write_all(file.fd.get(), hook_source(language.driver_source), "the driver");
  if (language.driver == protocol::Driver::bash) {
    launch.environment.push_back("BASH_ENV=." + file.path.substr(workspace_.size()));
  } else {
    preload_in_node(launch.environment);
  }
  process_ = std::make_unique<PipedProcess>(manager, std::move(launch), language.driver,
                                            std::string_view(), std::move(file.fd));
}

HeldScript::~HeldScript() {
  if (process_) process_->handle.kill_and_wait();
}

void HeldScript::watch(Poller& poller) const {
  process_->driver.watch(poller);
  process_->watch_while_idle(poller);
}

bool HeldScript::step(const Poller& poller) {
  // What the interpreter prints as it starts may be about the hook, and belongs in no result.
  if (poller.ready(process_->output) || poller.ready(process_->errors)) return false;
  if (process_->driver.is_ready(poller)) process_->driver.exchange();
  if (process_->driver.next_message()) {
    hook_.reset();
    // The first measurement lists the processes, which the run then need not do.
    process_->handle.restart_usage();
  }
  return process_->driver.is_open() && !process_->handle.status();
}

bool HeldScript::can_serve(const protocol::Run& run) const {
  if (!is_ready() || run.in_session || run.language.name != language_) return false;
  const bool is_bash = run.language.driver == protocol::Driver::bash;
  // The script must get the name on the command line. node has cached that it is in no package.
  if (workspace_has(run.language.file) || (!is_bash && workspace_has("package.json"))) return false;
  size_t bytes = 0;
  for (const std::string& entry : run.environment) {
    bytes += entry.size();
    if (bytes > kMaxHeldVariableBytes || !can_set_late(variable_name(entry), is_bash)) return false;
  }
  return !has_word(is_bash ? kBashWords : kNodeWords,
                   [&](std::string_view word) { return contains(run.code, word); });
}

bool HeldScript::workspace_has(const std::string& name) const {
  struct stat status{};
  return ::lstat((workspace_ + "/" + name).c_str(), &status) == 0;
}

}  // namespace sandhost::guest
