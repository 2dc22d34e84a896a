/* A sandhost plugin whose sandboxes are made by bwrap. Sessions, files, plots, pools and policy
 * come from the host. <sandhost/plugin.h> is the contract. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sandhost/plugin.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT(literal) ((sandhost_text)SANDHOST_TEXT(literal))

struct sandhost_backend {
  char bwrap[4096], guest[4096];
};
struct sandhost_sandbox {
  pid_t pid;
};

static sandhost_code fail(sandhost_call* call, sandhost_code code, const char* why) {
  call->explain(call, (sandhost_text){why, strlen(why)});
  return code;
}

static sandhost_code open_backend(const sandhost_services* services,
                                  const sandhost_backend_config* config, sandhost_call* call,
                                  sandhost_backend** made) {
  (void)services;
  sandhost_backend* backend = *made = malloc(sizeof *backend);
  if (!backend) return fail(call, SANDHOST_UNAVAILABLE, "no memory");
  const char* bwrap = config->option(config, TEXT("bwrap")).data;
  snprintf(backend->bwrap, sizeof backend->bwrap, "%s", bwrap ? bwrap : "/usr/bin/bwrap");
  snprintf(backend->guest, sizeof backend->guest, "%s", config->guest_path.data);
  return SANDHOST_OK;
}

static void close_backend(sandhost_backend* backend) {
  free(backend);
}

static sandhost_code probe(sandhost_backend* backend, sandhost_call* call,
                           sandhost_report* report) {
  if (access(backend->bwrap, X_OK) != 0)
    return fail(call, SANDHOST_MISCONFIGURED, "install bubblewrap, or set the option `bwrap`");
  report->isolation(report, TEXT("namespaces"));
  report->ability(report, TEXT(SANDHOST_ABILITY_LOOPBACK));
  report->ability(report, TEXT(SANDHOST_ABILITY_TERMINAL));
  report->ability(report, TEXT(SANDHOST_ABILITY_OWN_ROOT));
  report->ability(report, TEXT(SANDHOST_ABILITY_OWN_PIDS));
  report->enforces(report, TEXT("memory"), TEXT("measured by the guest"));
  report->enforces(report, TEXT("disk"), TEXT("measured by the guest"));
  report->enforces(report, TEXT("processes"), TEXT("RLIMIT_NPROC"));
  return SANDHOST_OK;
}

static sandhost_code create(sandhost_backend* backend, const sandhost_sandbox_spec* spec,
                            sandhost_call* call, sandhost_started* started) {
  char limits[3][24];
  snprintf(limits[0], sizeof limits[0], "%" PRIu64, spec->memory_bytes);
  snprintf(limits[1], sizeof limits[1], "%" PRIu64, spec->disk_bytes);
  snprintf(limits[2], sizeof limits[2], "%" PRIu32, spec->processes);
  /* <sandhost/guest.h> documents the guest's flags, which are on the last line. */
  /* clang-format off */
  char* as_nobody[] = {"/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
      backend->bwrap, "--unshare-all", "--new-session", "--die-with-parent", "--as-pid-1",
      "--ro-bind", "/usr", "/usr", "--symlink", "usr/bin", "/bin", "--symlink", "usr/lib", "/lib",
      "--symlink", "usr/lib64", "/lib64", "--ro-bind-try", "/etc/alternatives", "/etc/alternatives",
      "--ro-bind-try", "/etc/matplotlibrc", "/etc/matplotlibrc", "--ro-bind-try", "/etc/hosts", "/etc/hosts",
      "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/workspace", "--chdir", "/workspace",
      "--perms", "0555", "--file", "3", "/sandhost-guest", "--remount-ro", "/", "/sandhost-guest",
      "--seal", "--watch-memory", limits[0], "--watch-disk", limits[1], "--processes", limits[2], NULL};
  /* clang-format on */
  char** command = geteuid() == 0 ? as_nobody : as_nobody + 4; /* Only root needs setpriv. */
  char* no_environment[] = {NULL};
  int ends[2];
  sandhost_sandbox* sandbox = malloc(sizeof *sandbox);
  if (!sandbox || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    free(sandbox);
    return fail(call, SANDHOST_UNAVAILABLE, "no memory, or too many open files");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd < 3; ++fd) posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
  posix_spawn_file_actions_addopen(&actions, 3, backend->guest, O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&actions, 4);
  const int error = posix_spawn(&sandbox->pid, *command, &actions, NULL, command, no_environment);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    free(sandbox);
    return fail(call, SANDHOST_UNAVAILABLE, strerror(error));
  }
  started->stream_fd = ends[0];
  started->sandbox = sandbox;
  return SANDHOST_OK;
}

/* The host has closed the stream, so the guest is exiting, and that ends its pid namespace. */
static sandhost_code destroy(sandhost_backend* backend, sandhost_sandbox* sandbox,
                             sandhost_call* call) {
  (void)backend, (void)call;
  for (int waited_ms = 0; waitpid(sandbox->pid, NULL, WNOHANG) == 0; ++waited_ms) {
    if (waited_ms == 5000) kill(sandbox->pid, SIGKILL);
    poll(NULL, 0, 1);
  }
  free(sandbox);
  return SANDHOST_OK;
}

const sandhost_plugin* sandhost_plugin_entry(void) {
  static const sandhost_plugin kPlugin = {
      .abi_major = SANDHOST_ABI_MAJOR,
      .abi_minor = SANDHOST_ABI_MINOR,
      .size = sizeof kPlugin,
      .name = SANDHOST_TEXT("bubblewrap"),
      .version = SANDHOST_TEXT("1.0"),
      .options_schema = SANDHOST_TEXT(
          "{\"additionalProperties\": false, \"properties\": {\"bwrap\": {\"type\": \"string\", "
          "\"format\": \"path\", \"description\": \"Default: /usr/bin/bwrap\"}}}"),
      .open = open_backend,
      .close = close_backend,
      .probe = probe,
      .create = create,
      .destroy = destroy,
  };
  return &kPlugin;
}
