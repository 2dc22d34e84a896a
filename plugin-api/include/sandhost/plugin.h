/* The contract between sandhost and a backend plugin. C11.
 *
 * A plugin makes an isolated place and starts the guest program in it. The host does the rest
 * (languages, files, sessions, pools) by talking to the guest on its standard input and output.
 *
 * Versions.  A plugin of ABI 1.x loads in every host of ABI 1.y.
 * Growth.    Every struct but sandhost_text leads with its size and only grows at its end. Read a
 *            field only if SANDHOST_HAS says that it is there. Zero means the older behaviour.
 * Ownership. An argument is borrowed for the call, unless its comment says otherwise. Whoever
 *            allocates frees. Every fd that a plugin opens must be close-on-exec.
 * Threads.   Calls run on the host's worker threads, with all signals blocked, and may block.
 *            A thread that calls `create` outlives the sandbox.
 *            [exclusive]: no other call on the same object is running. [concurrent]: any may be.
 * Errors.    Return a code and say why with sandhost_call.explain. No exception or longjmp may
 *            cross this interface. Plugins are trusted: their crash is the host's.
 * Unloading. A plugin's code stays mapped until the process ends.
 */
#ifndef SANDHOST_PLUGIN_H
#define SANDHOST_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SANDHOST_ABI_MAJOR 1
#define SANDHOST_ABI_MINOR 1

/* Whether the struct at `pointer` is long enough to hold `field`. */
#define SANDHOST_HAS(type, pointer, field) \
  ((pointer)->size >= offsetof(type, field) + sizeof((pointer)->field))

/* UTF-8. Text that comes from the host is also followed by a NUL. */
typedef struct sandhost_text {
  const char* data;
  uint64_t length;
} sandhost_text;

/* Initialises a sandhost_text from a string literal. */
#define SANDHOST_TEXT(literal) {(literal), sizeof(literal) - 1}

typedef int32_t sandhost_code;
enum {
  SANDHOST_OK = 0,
  SANDHOST_UNAVAILABLE = 1,   /* May work later: the host retries, then falls back. */
  SANDHOST_MISCONFIGURED = 2, /* Needs a person: the host falls back without retrying. */
  SANDHOST_REFUSED = 3,       /* This sandbox's restrictions cannot be enforced. */
  SANDHOST_INTERRUPTED = 4,   /* sandhost_call.cancel_fd became readable. */
  SANDHOST_LOST = 5           /* From extensions alone, which say what it means. */
};

enum {
  SANDHOST_LOG_DEBUG = 0,
  SANDHOST_LOG_INFO = 1,
  SANDHOST_LOG_WARNING = 2,
  SANDHOST_LOG_ERROR = 3
};

/* The host's services. Valid until `close` returns; callable from any thread. */
typedef struct sandhost_services {
  uint32_t size;
  uint32_t abi_minor;
  /* Writes to the host's log. Never log code, file contents or secrets. */
  void (*log)(const struct sandhost_services* self, int32_t level, sandhost_text message);
  /* Returns the host's table called "name/revision", or null. */
  const void* (*extension)(const struct sandhost_services* self, sandhost_text name);
} sandhost_services;

/* Describes the call that the host is making. */
typedef struct sandhost_call {
  uint32_t size;
  /* Becomes readable when the host stops waiting. Poll it in every wait; do not read or close it.
   */
  int32_t cancel_fd;
  /* The host will wait this long. */
  uint64_t timeout_ms;
  /* Says why the call failed and how to fix that. The host copies the text. */
  void (*explain)(struct sandhost_call* self, sandhost_text message);
} sandhost_call;

/* Describes an entry under `backends` in the config. */
typedef struct sandhost_backend_config {
  uint32_t size;
  uint32_t program_count;
  /* The commands that the configured languages start, such as "python3". */
  const sandhost_text* programs;
  sandhost_text name;
  /* The options as a JSON object, already checked against sandhost_plugin.options_schema. */
  sandhost_text options_json;
  /* Returns one option: a string as it is, or any other value as JSON. `data` is null if the option
   * is unset. A name such as "mounts/0/source" reaches into lists and maps. */
  sandhost_text (*option)(const struct sandhost_backend_config* self, sandhost_text name);
  /* The guest, a static executable on this machine and for its CPU architecture. */
  sandhost_text guest_path;
  /* The folder that the plugin was loaded from. */
  sandhost_text plugin_folder;
  /* The policy as JSON, in OpenShell's format, or empty. Only for SANDHOST_ABILITY_NATIVE_POLICY.
   */
  sandhost_text policy_json;
} sandhost_backend_config;

/* Abilities. The conformance suite checks each one that a backend claims. */
#define SANDHOST_ABILITY_LOOPBACK "loopback"         /* Sockets work, on a loopback of its own. */
#define SANDHOST_ABILITY_TERMINAL "terminal"         /* /dev/ptmx and setsid work. */
#define SANDHOST_ABILITY_OWN_ROOT "own_root"         /* Host paths do not exist; /tmp is private. */
#define SANDHOST_ABILITY_OWN_PIDS "own_pids"         /* /proc works, and lists only the sandbox. */
#define SANDHOST_ABILITY_HIDDEN_GUEST "hidden_guest" /* Code cannot open the guest's fds. */

/* The host adds these two itself, unless the backend has SANDHOST_EXTENSION_REPLAY. */
#define SANDHOST_ABILITY_SESSIONS "sessions"
#define SANDHOST_ABILITY_LIVE_INPUT "live_input" /* A running sandbox can hear its host. */
/* The host adds this one itself if the backend has SANDHOST_EXTENSION_RESUME or _EXEC. */
#define SANDHOST_ABILITY_RESUMABLE "resumable"

/* The plugin enforces the whole policy, or refuses it. Without this, the host and the guest do. */
#define SANDHOST_ABILITY_NATIVE_POLICY "native_policy"
/* The sandboxes run on the host's own machine, so runs take turns at its CPUs. */
#define SANDHOST_ABILITY_HOST_CPUS "host_cpus"
/* sysconf and sched_getaffinity give about the sandbox's limits, and not the machine's size. */
#define SANDHOST_ABILITY_OWN_SIZE "own_size"
/* /proc/meminfo, /proc/cpuinfo, /proc/stat and /sys/devices/system/cpu do so too. */
#define SANDHOST_ABILITY_OWN_SIZE_FILES "own_size_files"
/* /mnt/data leads to the workspace. */
#define SANDHOST_ABILITY_MNT_DATA "mnt_data"

/* Receives what `probe` finds. The host copies each text. */
typedef struct sandhost_report {
  uint32_t size;
  /* Required. Gives a short name for the kind of isolation, which appears in every result. */
  void (*isolation)(struct sandhost_report* self, sandhost_text name);
  /* Claims one of the SANDHOST_ABILITY_* names. */
  void (*ability)(struct sandhost_report* self, sandhost_text name);
  /* Claims "memory", "cpus", "processes", "disk" or "gpus". The host refuses a limit that the user
   * set and the backend did not claim. */
  void (*enforces)(struct sandhost_report* self, sandhost_text limit, sandhost_text how);
  /* Adds a line to the output of `sandhost doctor`. */
  void (*note)(struct sandhost_report* self, sandhost_text text);
  /* Optional. Says how much memory the backend's sandboxes may have at once, unless the config says
   * otherwise, and how much each takes beyond its limit. Requests past that wait their turn. */
  void (*memory_budget)(struct sandhost_report* self, uint64_t total_bytes,
                        uint64_t overhead_bytes);
} sandhost_report;

enum {
  SANDHOST_LIMIT_MEMORY = 1,
  SANDHOST_LIMIT_CPUS = 2,
  SANDHOST_LIMIT_PROCESSES = 4,
  SANDHOST_LIMIT_DISK = 8,
  SANDHOST_LIMIT_GPUS = 16
};

/* Describes the sandbox that the host wants. */
typedef struct sandhost_sandbox_spec {
  uint32_t size;
  /* SANDHOST_LIMIT_* bits. Enforce these or return SANDHOST_REFUSED; the rest are best effort. */
  uint32_t required_limits;
  /* The id is unique across hosts, and has at most 19 characters of [a-z0-9-]. */
  sandhost_text id;
  /* Zero means no limit. */
  uint64_t memory_bytes;
  uint64_t disk_bytes;
  uint32_t millicpus;
  uint32_t processes;
  /* The number of GPUs to give the sandbox. Zero means none. */
  uint32_t gpus;
} sandhost_sandbox_spec;

/* The plugin defines these three types. The host only passes their pointers back. */
typedef struct sandhost_backend sandhost_backend;
typedef struct sandhost_sandbox sandhost_sandbox;
typedef struct sandhost_template sandhost_template;

/* Describes a new sandbox. The plugin fills in every field but `size`. */
typedef struct sandhost_started {
  uint32_t size;
  /* A connected stream socket whose far end is the guest's standard input and output. The host
   * owns it. Text that arrives before the guest speaks is shown if the guest never does, so send
   * standard error there too. */
  int32_t stream_fd;
  sandhost_sandbox* sandbox;
} sandhost_started;

/* The result of `inspect`. The plugin fills in every field but `size`. */
typedef struct sandhost_sandbox_state {
  uint32_t size;
  /* How many processes the memory limit has killed so far. */
  uint32_t out_of_memory_kills;
} sandhost_sandbox_state;

/* The plugin's description and its entry points. */
typedef struct sandhost_plugin {
  uint32_t abi_major; /* This field comes first in every version. */
  uint32_t abi_minor;
  uint32_t size;
  sandhost_text name;
  sandhost_text version;
  /* A JSON Schema for `options`; empty means none. The host understands type, properties, required,
   * additionalProperties, items, enum, minimum and maximum, and the formats "path" (made absolute),
   * "program" (a path, or a bare name), "size" (given as bytes) and "duration" (milliseconds).
   * A duration's bounds are in seconds. `sandhost plugin list` shows each property's description.
   */
  sandhost_text options_schema;

  /* [concurrent] Makes a backend, without touching its engine. A process may open many. */
  sandhost_code (*open)(const sandhost_services* services, const sandhost_backend_config* config,
                        sandhost_call* call, sandhost_backend** backend);
  /* [exclusive] Frees the backend. All of its sandboxes and templates have been destroyed. */
  void (*close)(sandhost_backend* backend);

  /* [concurrent] Says whether sandboxes can be made now, and what they are like. The host calls
   * `create` only after this has succeeded. */
  sandhost_code (*probe)(sandhost_backend* backend, sandhost_call* call, sandhost_report* report);

  /* [concurrent] Makes a sandbox with no network, and starts the guest in it. On failure nothing is
   * left. The guest's working folder becomes the workspace: it must be empty and writable, as must
   * $TMPDIR (or /tmp). Code inherits the guest's environment. The guest exits when its stream
   * closes, and the sandbox must then end too. <sandhost/guest.h> lists the guest's flags. */
  sandhost_code (*create)(sandhost_backend* backend, const sandhost_sandbox_spec* spec,
                          sandhost_call* call, sandhost_started* started);
  /* [exclusive on the sandbox] Optional. Reports what the engine knows of the sandbox. The host
   * calls it after code fails or the stream breaks. */
  sandhost_code (*inspect)(sandhost_backend* backend, sandhost_sandbox* sandbox,
                           sandhost_call* call, sandhost_sandbox_state* state);
  /* [exclusive on the sandbox] Ends everything in the sandbox, waits until it is gone, and frees
   * `sandbox` whatever it returns. Called exactly once, after the host has closed the stream. */
  sandhost_code (*destroy)(sandhost_backend* backend, sandhost_sandbox* sandbox,
                           sandhost_call* call);

  /* [concurrent] Optional. Returns the table called "name/revision", or null. The host asks after
   * `probe`. A table never changes: a new shape takes a new revision. */
  const void* (*extension)(sandhost_backend* backend, sandhost_text name);
} sandhost_plugin;

/* A plugin's one export. It may be called many times and does no work. The table lives forever. */
__attribute__((visibility("default"))) const sandhost_plugin* sandhost_plugin_entry(void);

/* ---- Extension: sandboxes forked from a template interpreter ----
 *
 * The plugin runs the guest, confined, with the arguments that the host gives, and with
 * SANDHOST_FORK_LIBRARY in its environment. The guest becomes an interpreter, which loads that
 * library and calls its `int sandhost_serve_forks(void)`. That returns 0 in each forked
 * interpreter, fully confined, and nonzero in the template when it should exit.
 *
 * A forked interpreter has pipes on fds 0 to 2 and a stream socket on fd 3. Its parent is a guest
 * started with `--adopt PID`, which holds their far ends on fds 3 to 6.
 *
 * A plugin that can copy a whole sandbox instead puts `--pause FD` before the host's arguments. The
 * guest writes a byte to that socket when it can be copied, and each copy goes on when it reads
 * one. */
#define SANDHOST_EXTENSION_FORK "fork/1"

/* Holds the arguments and the environment with which to start a template's guest. */
typedef struct sandhost_template_spec {
  uint32_t size;
  uint32_t argument_count;
  const sandhost_text* arguments;
  /* NAME=VALUE entries, which override the guest's usual environment. */
  const sandhost_text* environment;
  uint32_t environment_count;
  /* Since ABI 1.1. The backend's limits, by which preloaded modules should size themselves. They
   * are not to be enforced on the template. Zero means no limit. */
  uint32_t millicpus;
  uint64_t memory_bytes;
} sandhost_template_spec;

typedef struct sandhost_fork_extension {
  uint32_t size;
  /* [concurrent] Starts a template, and returns once it can fork. If the template exits first, pass
   * its standard error to `explain`. */
  sandhost_code (*create_template)(sandhost_backend* backend, const sandhost_template_spec* spec,
                                   sandhost_call* call, sandhost_template** made);
  /* [concurrent] Like `create`. After SANDHOST_UNAVAILABLE the host replaces the template. */
  sandhost_code (*fork)(sandhost_backend* backend, sandhost_template* source,
                        const sandhost_sandbox_spec* spec, sandhost_call* call,
                        sandhost_started* started);
  /* [exclusive on the template] Ends and frees the template. Its forks live on. */
  void (*destroy_template)(sandhost_backend* backend, sandhost_template* source);
  /* Nonzero if a template outlasts the process. The host then forks even for a single request. */
  uint32_t templates_persist;
} sandhost_fork_extension;

/* ---- Extension: a whole request at once ----
 *
 * For an engine that gives a sandbox no input once it has started. A backend that has this table
 * gets `replay` in place of every `create`, and the host refuses sessions on it. */
#define SANDHOST_EXTENSION_REPLAY "replay/1"

typedef struct sandhost_script {
  uint32_t size;
  /* All that the host would have sent on the stream. It is binary, and not UTF-8. */
  sandhost_text content;
  /* How long the code may run. The guest stops it then. */
  uint64_t timeout_ms;
} sandhost_script;

typedef struct sandhost_replay_extension {
  uint32_t size;
  /* [concurrent] Returns the limit on a script's size. The host refuses a request whose script
   * would be longer. */
  uint64_t (*max_script_bytes)(sandhost_backend* backend);
  /* [concurrent] Like `create`, but it puts the script in a file and starts the guest with
   * `--replay FILE`. That guest prints lines of "sandhost N BASE64", with N counting from 0, and
   * then "sandhost N end". Write the decoded bytes to the stream, and close it at the end or at a
   * gap. Fail with SANDHOST_LOST unless it is certain that the guest did not start. */
  sandhost_code (*replay)(sandhost_backend* backend, const sandhost_sandbox_spec* spec,
                          const sandhost_script* script, sandhost_call* call,
                          sandhost_started* started);
} sandhost_replay_extension;

/* ---- Extension: going on after a stream breaks ----
 *
 * For an engine whose stream can end while the sandbox lives. The plugin starts the guest with
 * `--resumable` or `--detached`. If the stream ends or falls silent, the host asks for another, and
 * keeps asking until the lease runs out. The host and the guest then send again what was lost. */
#define SANDHOST_EXTENSION_RESUME "resume/1"

typedef struct sandhost_resume_extension {
  uint32_t size;
  /* [exclusive on the sandbox] Drops the sandbox's old stream, which the host has closed. Starts
   * the guest's program in the sandbox with `--resume`, and gives that process's stream as `create`
   * does. Fail with SANDHOST_LOST if the sandbox has ended; the host retries any other failure. */
  sandhost_code (*resume)(sandhost_backend* backend, sandhost_sandbox* sandbox, sandhost_call* call,
                          int32_t* stream_fd);
} sandhost_resume_extension;

/* ---- Extension: an engine that only runs commands and takes files ----
 *
 * The `create` of a backend that has this table makes a sandbox, starts no guest, and leaves
 * `stream_fd` at -1. The host uploads the guest, starts it, and carries its stream in commands.
 *
 * A command or an upload may be delayed, fail, take effect although it failed, or take effect
 * twice. The host allows for all of that, and does its own retrying. Fail with SANDHOST_LOST if the
 * sandbox has ended. Calls on one sandbox may overlap each other and `inspect`, but not `destroy`.
 *
 * Every command must run as the same user, and in the same network namespace, which is the
 * sandbox's own. Code can see the commands, so the host ignores SANDHOST_ABILITY_HIDDEN_GUEST. */
#define SANDHOST_EXTENSION_EXEC "exec/1"

enum {
  /* The engine runs only one of a sandbox's commands at a time. */
  SANDHOST_EXEC_ONE_AT_A_TIME = 1,
  /* When a command ends, the engine kills even those of its processes that have left its session.
   * The host then keeps the guest's command running. This cannot go with the bit above. */
  SANDHOST_EXEC_KILLS_BACKGROUND = 2
};

/* Receives what `terms` says. The numbers arrive as zero, which stands for the default. */
typedef struct sandhost_exec_terms {
  uint32_t size;
  /* SANDHOST_EXEC_* bits. */
  uint32_t quirks;
  /* The longest command line that the engine takes: at least 2048, and by default 16384. */
  uint64_t max_command_bytes;
  /* The most output that it returns: at least 2048, and by default 1 MiB. The host also asks for
   * less when it finds that output has been cut. */
  uint64_t max_output_bytes;
  /* The longest that it lets a command run: at least 1000, and by default 30000. */
  uint64_t max_command_ms;
  /* Names the folder in which the host makes one of its own, for the guest and the workspace. It
   * must be absolute, writable, not `noexec`, and outside $TMPDIR. The default is /var/tmp. */
  void (*folder)(struct sandhost_exec_terms* self, sandhost_text path);
  /* Appends one word to the guest's flags. The host copies both texts, and quotes them. */
  void (*guest_flag)(struct sandhost_exec_terms* self, sandhost_text word);
} sandhost_exec_terms;

/* Receives a command's output. */
typedef struct sandhost_exec_output {
  uint32_t size;
  /* Appends to the output. The host copies the text. */
  void (*write)(struct sandhost_exec_output* self, sandhost_text text);
} sandhost_exec_output;

typedef struct sandhost_exec_extension {
  uint32_t size;
  /* [concurrent] Runs `command`, which is a line for `sh -c` and needs no standard input. Waits for
   * its end, and writes its standard output, which is ASCII. Succeed whatever its exit status. */
  sandhost_code (*exec)(sandhost_backend* backend, sandhost_sandbox* sandbox, sandhost_text command,
                        sandhost_call* call, sandhost_exec_output* output);
  /* [concurrent] Makes or replaces the file at the absolute `path`, whose folder exists. Commands
   * must be able to read it. `content` is binary, and at most 1 MiB. */
  sandhost_code (*upload)(sandhost_backend* backend, sandhost_sandbox* sandbox, sandhost_text path,
                          sandhost_text content, sandhost_call* call);
  /* [exclusive on the sandbox] Optional. Called once, before the other two. */
  sandhost_code (*terms)(sandhost_backend* backend, sandhost_sandbox* sandbox, sandhost_call* call,
                         sandhost_exec_terms* terms);
} sandhost_exec_extension;

/* ---- Extension: removing what dead hosts have left ---- */
#define SANDHOST_EXTENSION_GC "gc/1"

typedef struct sandhost_sweep {
  uint32_t size;
  /* If this is nonzero, report what would be removed, and remove nothing. */
  uint32_t dry_run;
  /* Names one thing that was removed, such as "container sandhost-1f". The host copies the text. */
  void (*removed)(struct sandhost_sweep* self, sandhost_text what);
} sandhost_sweep;

typedef struct sandhost_gc_extension {
  uint32_t size;
  /* [concurrent] Removes what dead hosts have left. It must spare all that a live host owns, on
   * this machine or another. */
  sandhost_code (*collect)(sandhost_backend* backend, sandhost_sweep* sweep, sandhost_call* call);
} sandhost_gc_extension;

/* ---- Extension: noticing that what sandboxes are made from has changed ----
 *
 * A revision is a number above zero. It rises when a sandbox made now would differ from one made
 * before, as when a mount's source or an image is replaced. The host asks before it uses a template
 * or a pooled sandbox, and discards those of earlier revisions. Open sessions go on. */
#define SANDHOST_EXTENSION_CHANGES "changes/1"

/* What a waiting interpreter has read: its modules' files, and the folders that it imports from. */
typedef struct sandhost_loaded_files {
  uint32_t size;
  uint32_t path_count;
  /* The paths are absolute, and as the sandbox sees them. Some may not exist. */
  const sandhost_text* paths;
  /* The revision that the interpreter was started in. */
  uint64_t revision;
  /* When it was started, in nanoseconds of CLOCK_REALTIME. A later change counts. */
  uint64_t since_ns;
} sandhost_loaded_files;

typedef struct sandhost_changes_extension {
  uint32_t size;
  /* [concurrent] Returns the current revision, or zero if it is unknown, which counts as no change.
   */
  uint64_t (*revision)(sandhost_backend* backend);
  /* [concurrent] Like `revision`, but the host calls it on its event loop for each pooled run, so
   * it must take microseconds and never block. If it returns zero, the host calls `revision`. */
  uint64_t (*quick_revision)(sandhost_backend* backend);
  /* [concurrent] Optional. Until the revision rises, a change to one of the loaded files must raise
   * it. */
  void (*watch)(sandhost_backend* backend, const sandhost_loaded_files* loaded);
} sandhost_changes_extension;

#ifdef __cplusplus
}
#endif

#endif /* SANDHOST_PLUGIN_H */
