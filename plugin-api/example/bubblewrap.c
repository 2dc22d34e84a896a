/* A sandhost plugin whose sandboxes are made by bwrap. Sessions, files, plots, pools and policy
 * come from the host. <sandhost/plugin.h> is the contract. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <sandhost/helpers.h>
#include <sandhost/plugin.h>
#include <stdlib.h>

#define TEXT sandhost_text_of

struct sandhost_backend {
  char bwrap[4096], guest[4096];
};

static sandhost_code open_backend(const sandhost_services* services,
                                  const sandhost_backend_config* config, sandhost_call* call,
                                  sandhost_backend** made) {
  (void)services;
  sandhost_backend* backend = *made = malloc(sizeof *backend);
  if (!backend) return sandhost_fail(call, SANDHOST_UNAVAILABLE, "no memory");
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
    return sandhost_fail(call, SANDHOST_MISCONFIGURED, "install bubblewrap, or set `bwrap`");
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
  /* clang-format off */
  char* as_nobody[] = {
      "/usr/bin/setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
      backend->bwrap, "--unshare-all", "--new-session", "--die-with-parent", "--as-pid-1",
      "--ro-bind", "/usr", "/usr", "--symlink", "usr/bin", "/bin",
      "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64",
      "--ro-bind-try", "/etc/alternatives", "/etc/alternatives",
      "--ro-bind-try", "/etc/matplotlibrc", "/etc/matplotlibrc",
      "--ro-bind-try", "/etc/hosts", "/etc/hosts",
      "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
      "--tmpfs", "/workspace", "--chdir", "/workspace",
      "--perms", "0555", "--file", "3", "/sandhost-guest", "--remount-ro", "/",
      /* <sandhost/guest.h> documents the guest's flags. */
      "/sandhost-guest", "--seal", "--processes", SANDHOST_DECIMAL(spec->processes),
      "--watch-memory", SANDHOST_DECIMAL(spec->memory_bytes),
      "--watch-disk", SANDHOST_DECIMAL(spec->disk_bytes), NULL};
  /* clang-format on */
  char** command = geteuid() == 0 ? as_nobody : as_nobody + 4; /* Only root needs setpriv. */
  return sandhost_start_process(command, backend->guest, call, started);
}

/* The host has closed the stream, so the guest is exiting, and that ends its pid namespace. */
static sandhost_code destroy(sandhost_backend* backend, sandhost_sandbox* sandbox,
                             sandhost_call* call) {
  (void)backend, (void)call;
  sandhost_end_process(sandbox, 5000);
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
