/* The example plugin, with a fault that ends or stops its host. The environment chooses the fault:
 *
 *   FAULT         segv, abort, exit or hang.
 *   FAULT_IN      load, probe, create, destroy or exit.
 *   FAULT_SPARES  How many such calls succeed first in each process.
 *   FAULT_SCRIPT  A shell command to run before the fault. If it fails, there is no fault.
 */
#define sandhost_plugin_entry example_entry
#include "../../plugin-api/example/bubblewrap.c"
#undef sandhost_plugin_entry

static void fail_in(const char* call) {
  static _Atomic int calls;
  if (strcmp(getenv("FAULT_IN"), call) != 0 || calls++ < atoi(getenv("FAULT_SPARES"))) return;
  if (system(getenv("FAULT_SCRIPT")) != 0) return;
  /* XML cannot hold all of this text. */
  printf("last words: <\"&]]>\x1b[1m\xff\xef\xbf\xbe caf\xc3\xa9\n");
  const char* fault = getenv("FAULT");
  if (strcmp(fault, "segv") == 0) *(volatile int*)NULL = 1;
  if (strcmp(fault, "abort") == 0) abort();
  if (strcmp(fault, "exit") == 0) _exit(strcmp(call, "exit") == 0 ? 3 : 0);
  for (;;) pause();
}

__attribute__((constructor)) static void at_load(void) {
  fail_in("load");
}

__attribute__((destructor)) static void at_exit(void) {
  fail_in("exit");
}

static sandhost_code faulty_probe(sandhost_backend* backend, sandhost_call* call,
                                  sandhost_report* report) {
  fail_in("probe");
  return probe(backend, call, report);
}

static sandhost_code faulty_create(sandhost_backend* backend, const sandhost_sandbox_spec* spec,
                                   sandhost_call* call, sandhost_started* started) {
  fail_in("create");
  return create(backend, spec, call, started);
}

static sandhost_code faulty_destroy(sandhost_backend* backend, sandhost_sandbox* sandbox,
                                    sandhost_call* call) {
  fail_in("destroy");
  return destroy(backend, sandbox, call);
}

const sandhost_plugin* sandhost_plugin_entry(void) {
  static sandhost_plugin table;
  if (!table.size) {
    table = *example_entry();
    table.probe = faulty_probe;
    table.create = faulty_create;
    table.destroy = faulty_destroy;
  }
  return &table;
}
