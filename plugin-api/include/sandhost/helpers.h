/* Optional helpers for a plugin in C, above all for one whose sandboxes are child processes. They
 * are compiled into the plugin, and are no part of the ABI. C11, with glibc 2.34 or later.
 *
 * Define _GNU_SOURCE before the first #include.
 */
#ifndef SANDHOST_HELPERS_H
#define SANDHOST_HELPERS_H

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sandhost/plugin.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns a text that points into `string`. */
static inline sandhost_text sandhost_text_of(const char* string) {
  return (sandhost_text){string, strlen(string)};
}

/* Explains why the call failed, and returns `code`. */
static inline sandhost_code sandhost_fail(sandhost_call* call, sandhost_code code,
                                          const char* why) {
  call->explain(call, sandhost_text_of(why));
  return code;
}

/* Gives a number as a string for a command line. The string lasts until the end of the block. */
#define SANDHOST_DECIMAL(number) sandhost_write_decimal((char[21]){0}, number)
static inline char* sandhost_write_decimal(char digits[static 21], uint64_t number) {
  snprintf(digits, 21, "%" PRIu64, number);
  return digits;
}

/* Does the work of `create` for a sandbox that is one child process, and fills in `started`.
 *
 * `command` ends with a null pointer, and its first word is the program's path. The process has the
 * guest's stream as its standard streams, the file at `guest_path` on fd 3, no other fd, and no
 * environment. Pass started->sandbox only to sandhost_end_process, and never dereference it. */
static inline sandhost_code sandhost_start_process(char* const command[], const char* guest_path,
                                                   sandhost_call* call, sandhost_started* started) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return sandhost_fail(call, SANDHOST_UNAVAILABLE, "no memory, or too many open files");
  }
  char* const no_environment[] = {NULL};
  pid_t pid = 0;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int fd = 0; fd < 3 && !error; ++fd) {
    error = posix_spawn_file_actions_adddup2(&actions, ends[1], fd);
  }
  if (!error) error = posix_spawn_file_actions_addopen(&actions, 3, guest_path, O_RDONLY, 0);
  if (!error) error = posix_spawn_file_actions_addclosefrom_np(&actions, 4);
  if (!error) error = posix_spawn(&pid, command[0], &actions, NULL, command, no_environment);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error) {
    close(ends[0]);
    char why[512];
    snprintf(why, sizeof why, "cannot start %.400s: %s", command[0], strerror(error));
    return sandhost_fail(call, SANDHOST_UNAVAILABLE, why);
  }
  started->stream_fd = ends[0];
  started->sandbox = (sandhost_sandbox*)(intptr_t)pid; /* NOLINT(performance-no-int-to-ptr) */
  return SANDHOST_OK;
}

/* Does the work of `destroy` for such a sandbox. Waits for the process to exit, and kills it if
 * that takes longer than `grace_ms`. */
static inline void sandhost_end_process(sandhost_sandbox* sandbox, int grace_ms) {
  const pid_t pid = (pid_t)(intptr_t)sandbox;
  for (int waited_ms = 0; waitpid(pid, NULL, WNOHANG) == 0; ++waited_ms) {
    if (waited_ms == grace_ms) kill(pid, SIGKILL);
    poll(NULL, 0, 1);
  }
}

#endif /* SANDHOST_HELPERS_H */
