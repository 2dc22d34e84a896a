/* Runs code in a fresh sandbox through the C API. */
#include <sandhost/sandhost.h>
#include <stdio.h>

int main(void) {
  char* error = NULL;
  sandhost_host* host = sandhost_host_open(NULL, NULL, NULL, &error);
  if (!host) {
    fprintf(stderr, "%s\n", error);
    sandhost_free(error);
    return 1;
  }
  sandhost_operation* run = sandhost_start(host, "{\"code\": \"print(6*7)\"}", NULL, 0, 0);
  printf("%s: %s", sandhost_result_status(run), sandhost_result_output(run, SANDHOST_STDOUT).data);
  sandhost_operation_free(run);
  sandhost_host_free(host);
}
