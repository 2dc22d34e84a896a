/* The C API. Options, actions and results are JSON, as docs/embedding.md sets out, and bulk data
 * goes beside them as exact bytes.
 *
 * Any thread may call anything, except that nothing may be in use while it is freed. After fork(),
 * a child must open its own host: the parent's refuses actions there, and freeing it does nothing.
 */
#ifndef SANDHOST_SANDHOST_H
#define SANDHOST_SANDHOST_H

#include <sandhost/export.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sandhost_host sandhost_host;
typedef struct sandhost_operation sandhost_operation;
typedef struct sandhost_watcher sandhost_watcher;

/* What the library returns is also followed by a NUL. */
typedef struct sandhost_bytes {
  const char* data;
  size_t length;
} sandhost_bytes;

/* Levels: 0 debug, 1 info, 2 warning, 3 error. Called on the host's threads, one call at a time. */
typedef void (*sandhost_log_function)(void* context, int level, const char* message);

SANDHOST_API const char* sandhost_version(void);
/* Frees a `char*` that the library returned. */
SANDHOST_API void sandhost_free(char* text);

/* `options_json` has the keys config_file, config, backend, options, default_options and warm.
 * Every argument may be null. On failure it returns null, and sets `*error` to the cause. */
SANDHOST_API sandhost_host* sandhost_host_open(const char* options_json, sandhost_log_function log,
                                               void* log_context, char** error);
/* Cancels everything, and waits until every sandbox is gone. Later actions are rejected. */
SANDHOST_API void sandhost_host_close(sandhost_host* host);
/* Closes it too. Its operations stay valid until they are freed. */
SANDHOST_API void sandhost_host_free(sandhost_host* host);
/* Tries one backend, or all if `backend` is null. Returns a JSON array of reports. */
SANDHOST_API char* sandhost_host_diagnose(sandhost_host* host, const char* backend);

enum { SANDHOST_STREAM_INPUT = 1, SANDHOST_STREAM_OUTPUT = 2 };

/* Starts an action, and does not block. Every failure, bad JSON too, comes as the result; null
 * means only that memory ran out. In the JSON, {"attachment": N} stands for attachments[N]. */
SANDHOST_API sandhost_operation* sandhost_start(sandhost_host* host, const char* action_json,
                                                const sandhost_bytes* attachments,
                                                size_t attachment_count, unsigned streams);
/* Cancels it too, unless it was detached. */
SANDHOST_API void sandhost_operation_free(sandhost_operation* operation);
SANDHOST_API void sandhost_operation_detach(sandhost_operation* operation);
SANDHOST_API void sandhost_operation_cancel(sandhost_operation* operation);
SANDHOST_API void sandhost_operation_signal(sandhost_operation* operation, int number);
SANDHOST_API void sandhost_operation_resize(sandhost_operation* operation, uint16_t columns,
                                            uint16_t rows);

/* When a call would not block: one for the result, `read`, or `write`. Each holds from the end on.
 */
enum { SANDHOST_FINISHED = 0, SANDHOST_READABLE = 1, SANDHOST_WRITABLE = 2 };

/* Returns 1 if the event holds within `milliseconds`, and 0 if not. */
SANDHOST_API int sandhost_operation_wait_for(sandhost_operation* operation, int event,
                                             uint32_t milliseconds);
/* An fd that polls readable while the event holds, or -1. It belongs to the operation. */
SANDHOST_API int sandhost_operation_event_fd(sandhost_operation* operation, int event);

/* A watcher has one fd for any number of operations, of any hosts. Null means that memory or fds
 * ran out. It and its operations may be freed in any order. */
SANDHOST_API sandhost_watcher* sandhost_watcher_new(void);
SANDHOST_API void sandhost_watcher_free(sandhost_watcher* watcher);
/* From now on, `tag` is queued whenever one of the operation's events may have come to hold. Check
 * the events once after this call, since earlier changes are not queued. Adding an operation again
 * replaces its tag. Returns 0 if memory ran out. */
SANDHOST_API int sandhost_watcher_add(sandhost_watcher* watcher, sandhost_operation* operation,
                                      uint64_t tag);
/* An fd that polls readable while any tag is queued. It belongs to the watcher. */
SANDHOST_API int sandhost_watcher_fd(sandhost_watcher* watcher);
/* Moves up to `capacity` queued tags into `tags` without blocking, and returns their count. A tag
 * is queued at most once at a time, and stays queued if its operation is freed. */
SANDHOST_API size_t sandhost_watcher_take(sandhost_watcher* watcher, uint64_t* tags,
                                          size_t capacity);

enum { SANDHOST_END = 0, SANDHOST_STDOUT = 1, SANDHOST_STDERR = 2 };

/* Waits for streamed output, and returns its stream. `*chunk` lasts until the next read, so only
 * one thread at a time may read. */
SANDHOST_API int sandhost_operation_read(sandhost_operation* operation, sandhost_bytes* chunk);
/* Returns 0, and drops the bytes, if no more input is wanted. */
SANDHOST_API int sandhost_operation_write(sandhost_operation* operation, const char* data,
                                          size_t length);
SANDHOST_API void sandhost_operation_close_input(sandhost_operation* operation);

/* These wait for the end. What they return lasts until the operation is freed. */

/* "ok", "error", "timeout", "out_of_memory", "cancelled", "rejected", "unavailable" or "lost". */
SANDHOST_API const char* sandhost_result_status(sandhost_operation* operation);
/* -1 if the code did not end by itself. */
SANDHOST_API int sandhost_result_exit_code(sandhost_operation* operation);
/* With `with_bytes` zero, it leaves out stdout, stderr and the content of files. */
SANDHOST_API const char* sandhost_result_json(sandhost_operation* operation, int with_bytes);
SANDHOST_API sandhost_bytes sandhost_result_output(sandhost_operation* operation, int stream);
/* The content of files[index]. `data` is null past the last. */
SANDHOST_API sandhost_bytes sandhost_result_file(sandhost_operation* operation, size_t index);

#ifdef __cplusplus
}
#endif

#endif /* SANDHOST_SANDHOST_H */
