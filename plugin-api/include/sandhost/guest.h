/* The command line of the guest, the program that a plugin starts in each sandbox. C11.
 *
 * Every flag is optional. With none, the guest serves the host on its standard input and output,
 * and the plugin's engine must enforce every limit. The flags let the guest supply what an engine
 * lacks. C++ plugins can build a command line with <sandhost/guest.hpp>.
 *
 * These flags are part of the plugin ABI: within ABI 1.x, none is removed, respelled or given a
 * different meaning. A flag's value is the next argument. Numbers are decimal, and a limit of zero
 * means no limit. The guest exits with status 1 if it does not know a flag.
 *
 * The guest closes every fd that it inherits, except its standard streams and those that a flag
 * names. Only a template interpreter keeps the others, for the plugin's fork library.
 */
#ifndef SANDHOST_GUEST_H
#define SANDHOST_GUEST_H

/* The guest's executable is always smaller than this, so that it fits in a Kubernetes ConfigMap. */
#define SANDHOST_GUEST_MAX_BYTES 921600

/* ---- Describing the sandbox ---- */

/* --program NAME=PATH
 * Starts PATH whenever a language's command is NAME. May be repeated. */
#define SANDHOST_GUEST_PROGRAM "--program"

/* --system PATH
 * Treats PATH as part of the system: a policy that lets code read /usr lets it read PATH too. May
 * be repeated. */
#define SANDHOST_GUEST_SYSTEM "--system"

/* --workspace FOLDER
 * Creates FOLDER and uses it as the workspace, instead of the working folder. --watch-disk then
 * measures the folder's parent, which should be a volume of the sandbox's own. */
#define SANDHOST_GUEST_WORKSPACE "--workspace"

/* --on-gvisor
 * Says that the sandbox runs on gVisor, where memory is measured and processes are killed in
 * different ways. */
#define SANDHOST_GUEST_ON_GVISOR "--on-gvisor"

/* --emulated
 * Says that the sandbox's CPU is emulated. Code is then much slower, so the guest waits longer
 * before it first measures a job's CPU time and files. */
#define SANDHOST_GUEST_EMULATED "--emulated"

/* --dumpable
 * Leaves the guest's files in /proc open to its own user, for an engine that must read them. Code
 * can then read them too, so the plugin must not claim SANDHOST_ABILITY_HIDDEN_GUEST. */
#define SANDHOST_GUEST_DUMPABLE "--dumpable"

/* --link PATH
 * Makes PATH a symlink to the workspace, and then takes the write permission from its folder. That
 * folder should be a small volume of the sandbox's own. See SANDHOST_ABILITY_MNT_DATA. */
#define SANDHOST_GUEST_LINK "--link"

/* ---- Showing code the sandbox's size ----
 *
 * These flags enforce nothing. The first two need --seal or --size-calls, and Linux 5.19. */

/* --show-memory BYTES
 * Answers the sysinfo system call, and so sysconf, with this much memory. */
#define SANDHOST_GUEST_SHOW_MEMORY "--show-memory"

/* --show-cpus COUNT
 * Answers the sched_getaffinity system call with at most this many CPUs. Where that is not
 * possible, sets the variables from which programs take their number of threads. */
#define SANDHOST_GUEST_SHOW_CPUS "--show-cpus"

/* --first-cpu INDEX
 * Shows the CPUs from this position on, among those that the guest may use. */
#define SANDHOST_GUEST_FIRST_CPU "--first-cpu"

/* --size-calls FD
 * Answers those two calls on the inherited seccomp listener FD, for a plugin that has started code
 * before the guest. The filter must let a call through whose sixth argument is
 * 0x5A4D4057C0DE517E. */
#define SANDHOST_GUEST_SIZE_CALLS "--size-calls"

/* --size-files FD
 * Keeps up to date whichever of the files `meminfo`, `stat` and `memory.current` are in the
 * inherited folder FD. The plugin mounts the first two over those of /proc. For `stat`, and with
 * --watch-memory, the folder must have the uncovered /proc as `.machine`. */
#define SANDHOST_GUEST_SIZE_FILES "--size-files"

/* ---- Limits that the guest enforces ---- */

/* --watch-memory BYTES
 * Measures the sandbox's memory many times a second, and kills the largest process when the total
 * is above BYTES. */
#define SANDHOST_GUEST_WATCH_MEMORY "--watch-memory"

/* --watch-disk BYTES
 * Stops the code from writing when the workspace and $TMPDIR together hold more than BYTES, and
 * kills a writer that does not stop. */
#define SANDHOST_GUEST_WATCH_DISK "--watch-disk"

/* --watch-growth FOLDER
 * Makes --watch-disk also count what is added to FOLDER, a writable folder of the image. May be
 * repeated. */
#define SANDHOST_GUEST_WATCH_GROWTH "--watch-growth"

/* --storage memory|disk
 * Tells --watch-disk where the workspace and $TMPDIR are kept. With `memory`, their files count
 * against the memory limit even if they do not appear to be on a tmpfs. With `disk`, nothing but
 * the guest bounds them, so no file may be longer than the limit, and --seal also denies the ways
 * to take space that are too quick or too hidden to measure. */
#define SANDHOST_GUEST_STORAGE "--storage"

/* --processes COUNT
 * Sets RLIMIT_NPROC for the guest and everything that it starts. */
#define SANDHOST_GUEST_PROCESSES "--processes"

/* --seal
 * Installs a seccomp filter that denies ptrace, namespaces, mounts, io_uring and similar calls to
 * the guest and everything that it starts. */
#define SANDHOST_GUEST_SEAL "--seal"

/* --landlock-fd FD
 * Applies the Landlock ruleset on the inherited FD to every process that the guest starts. */
#define SANDHOST_GUEST_LANDLOCK_FD "--landlock-fd"

/* ---- Limits that a cgroup enforces ---- */

/* --cgroup FOLDER
 * Says where the sandbox's cgroups are mounted. The guest reads the memory limit and the count of
 * out-of-memory kills there. */
#define SANDHOST_GUEST_CGROUP "--cgroup"

/* --cgroup-memory BYTES
 * Gives the memory limit of a cgroup that the sandbox cannot see. The guest uses it to detect code
 * that thrashes just below the limit. */
#define SANDHOST_GUEST_CGROUP_MEMORY "--cgroup-memory"

/* --memory-events FD
 * Gives that cgroup's memory.events (v2) or memory.oom_control (v1) as an inherited FD. The guest
 * reads the count of out-of-memory kills from it. */
#define SANDHOST_GUEST_MEMORY_EVENTS "--memory-events"

/* ---- Checks that the engine did what it was asked ----
 *
 * The three --expect flags take effect only with --seal, and never on gVisor. They read the cgroups
 * at --cgroup. The host stops claiming a limit that a check finds missing. */

/* --expect-memory BYTES
 * Checks that the memory limit is at most BYTES. If it is not, acts as --watch-memory BYTES. */
#define SANDHOST_GUEST_EXPECT_MEMORY "--expect-memory"

/* --expect-millicpus COUNT
 * Checks that the CPU quota is at most COUNT thousandths of a CPU. */
#define SANDHOST_GUEST_EXPECT_MILLICPUS "--expect-millicpus"

/* --expect-processes COUNT
 * Checks that the process limit is at most COUNT. */
#define SANDHOST_GUEST_EXPECT_PROCESSES "--expect-processes"

/* --require LIMIT
 * Refuses to run code if the checks find that LIMIT does not hold. LIMIT is memory, cpus, processes
 * or disk. Pass it once for each of these in sandhost_sandbox_spec.required_limits. */
#define SANDHOST_GUEST_REQUIRE "--require"

/* --check-mounts
 * Refuses to run code if a mount below a read-only mount is writable. Any other writable mount is
 * counted by --watch-disk. */
#define SANDHOST_GUEST_CHECK_MOUNTS "--check-mounts"

/* --canary IP:PORT[,...]
 * Refuses to run code if a TCP connection to any of these addresses succeeds, which shows that the
 * sandbox's network is open. */
#define SANDHOST_GUEST_CANARY "--canary"

/* ---- Engines that attach the stream to a second process ---- */

/* --keep MILLISECONDS
 * Runs as the sandbox's first process and serves no host. Waits this long for a guest with --kept,
 * and exits when that guest exits or its host falls silent. */
#define SANDHOST_GUEST_KEEP "--keep"

/* --kept
 * Connects to the guest that has --keep, and then serves the host as usual. */
#define SANDHOST_GUEST_KEPT "--kept"

/* ---- Engines whose streams can break ----
 *
 * These flags go with SANDHOST_EXTENSION_RESUME. The sandbox needs a network namespace of its own,
 * and must be able to start more processes in it. */

/* --resumable
 * Keeps the guest and its code running when the stream breaks, and waits for --resume until the
 * host's lease runs out. The guest still exits at once when the host closes the stream on purpose.
 */
#define SANDHOST_GUEST_RESUMABLE "--resumable"

/* --detached MILLISECONDS
 * Like --resumable, for a guest whose standard streams do not lead to the host, such as a sandbox's
 * first process. Waits this long for --attach. Exits on a SIGTERM from its parent or from outside
 * the sandbox, which is how engines stop such a process. */
#define SANDHOST_GUEST_DETACHED "--detached"

/* --attach
 * Passes this process's standard streams to the guest with --detached, as that guest's first
 * stream. Exits when that guest exits or gets another stream. */
#define SANDHOST_GUEST_ATTACH "--attach"

/* --resume
 * Like --attach, for each later stream of either kind of guest. The guest takes the stream only if
 * the host sends its key on it, so code in the sandbox cannot attach. */
#define SANDHOST_GUEST_RESUME "--resume"

/* --guard PATH
 * Makes a resumable guest exit when its stream breaks, if PATH has changed since the guest
 * started. Name each file or folder that code can write and that the engine runs on the way to
 * --resume, because a program there would learn the key. May be repeated. */
#define SANDHOST_GUEST_GUARD "--guard"

/* ---- Places that the plugin did not make ---- */

/* --survey
 * Prints what the guest finds, as one line: "sandhost-survey", and then these NAME=VALUE words.
 *
 *   pid            Its process id, or 0 if there is no /proc that shows it.
 *   root           1 if its user is root, inside its user namespace or outside it.
 *   capabilities   1 if it has any.
 *   loopback       1 if a loopback interface is up.
 *   interface      The name of another interface that is up, if there is one.
 *   sockets        1 if its network namespace already has a TCP or UDP socket.
 *   workspace, tmp For its working folder and $TMPDIR: `empty`, `unwritable`, `filled`, or `taken`
 *                  by another guest.
 *   ptmx, tty      1 if it can make a terminal, and if its standard input is one.
 *   boot           The kernel's boot id.
 *   top            The device and inode of `/`, as DEVICE:INODE.
 *   net, ipc, user Its namespaces, as the links in /proc/self/ns name them.
 *
 * It sends no packet. It then reads more flags from standard input, each followed by a NUL, up to
 * an empty one. These pass through no shell. They cannot name an fd, or be --canary, --keep or a
 * flag for an extension. If none come within a minute, it exits. Later errors go to standard
 * output. */
#define SANDHOST_GUEST_SURVEY "--survey"

/* --unset NAME
 * Takes this variable out of the environment that code inherits. May be repeated. */
#define SANDHOST_GUEST_UNSET "--unset"

/* --supervise
 * Serves the host from a new process in a new session, under one that ends whatever it leaves. The
 * guest then kills no process that it did not start, even one that it has inherited as a child. */
#define SANDHOST_GUEST_SUPERVISE "--supervise"

/* --scratch tmp|all
 * Like --supervise, and also makes a folder in $TMPDIR that is removed at the end. It holds the
 * code's $TMPDIR and, with `all`, the workspace. */
#define SANDHOST_GUEST_SCRATCH "--scratch"

/* ---- For the extensions in <sandhost/plugin.h> ---- */

/* --relayed KEY
 * Like --resumable, for a guest that hears its host only through --relay. The host writes this
 * flag and the next. See SANDHOST_EXTENSION_EXEC. */
#define SANDHOST_GUEST_RELAYED "--relayed"

/* --relay REQUEST
 * Passes a piece of the host's stream to that guest, and prints a piece of the guest's. */
#define SANDHOST_GUEST_RELAY "--relay"

/* --replay FILE
 * Takes the host's messages from the script in FILE, and prints the replies as lines of text. See
 * SANDHOST_EXTENSION_REPLAY. */
#define SANDHOST_GUEST_REPLAY "--replay"

/* --adopt PID
 * Takes over PID, a forked interpreter whose pipes and socket are on fds 3 to 6. See
 * SANDHOST_EXTENSION_FORK. */
#define SANDHOST_GUEST_ADOPT "--adopt"

/* --pause FD
 * Writes a byte to the socket FD when the sandbox can be copied, and serves the host once it has
 * read a byte back. The plugin may mount a copy's own file system over the workspace in between.
 * See SANDHOST_EXTENSION_FORK. */
#define SANDHOST_GUEST_PAUSE "--pause"

/* --template ARGUMENT...
 * Starts a template interpreter. The host writes this flag and its arguments, in
 * sandhost_template_spec.arguments. A plugin puts them last, because the flag takes all the rest.
 */
#define SANDHOST_GUEST_TEMPLATE "--template"

/* --help
 * Prints a summary of these flags and exits. */
#define SANDHOST_GUEST_HELP "--help"

#endif /* SANDHOST_GUEST_H */
