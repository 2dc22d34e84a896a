/* The C API. Options, actions and results are JSON, as docs/embedding.md sets out, and bulk data
 * goes beside them as exact bytes.
 *
 * Threads: any thread may call any function, but an object must not be in use while it is freed.
 * Memory: the library copies its arguments. A returned `char*` belongs to the caller, who frees it
 * with sandhost_free, and is null if memory ran out. A returned `const char*` belongs to the
 * library. Each function that frees an object accepts null.
 * Forks: a child must open its own host. There, the parent's host refuses actions, and freeing it
 * does nothing.
 */
#ifndef SANDHOST_SANDHOST_H
#define SANDHOST_SANDHOST_H

#include <sandhost/export.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host routes actions to sandboxes. */
typedef struct sandhost_host sandhost_host;
/* A client is the party that an action is for, when one host serves many. */
typedef struct sandhost_client sandhost_client;
/* An operation is an action that is under way, and then holds its result. */
typedef struct sandhost_operation sandhost_operation;
/* A watcher has one fd for any number of operations, of any hosts. */
typedef struct sandhost_watcher sandhost_watcher;

/* A borrowed run of bytes. Bytes that the library returns are also followed by a NUL. */
typedef struct sandhost_bytes {
  const char* data;
  size_t length;
} sandhost_bytes;

/* Receives a log message, which is valid only during the call. The levels are 0 for debug, 1 for
 * info, 2 for warning and 3 for error. The function is called on the host's threads, one call at a
 * time. It must not block, because the host's other work waits for it. */
typedef void (*sandhost_log_function)(void* context, int level, const char* message);

/* Returns the version of the library, such as "0.1.0". */
SANDHOST_API const char* sandhost_version(void);
/* Frees a `char*` that the library returned. */
SANDHOST_API void sandhost_free(char* text);

/* Opens a host, which the caller frees with sandhost_host_free. `options_json` may have the keys
 * config_file, config, backend, options, default_options, policy and warm. Every argument may be
 * null. On failure, this returns null and sets `*error` to a message that the caller frees. */
SANDHOST_API sandhost_host* sandhost_host_open(const char* options_json, sandhost_log_function log,
                                               void* log_context, char** error);
/* Cancels every action, and blocks until every sandbox is gone. Later actions are rejected. */
SANDHOST_API void sandhost_host_close(sandhost_host* host);
/* Closes the host and frees it. Its operations stay valid until they are freed. */
SANDHOST_API void sandhost_host_free(sandhost_host* host);
/* Tries one backend, or all if `backend` is null, and blocks meanwhile. Returns a JSON array of
 * reports. */
SANDHOST_API char* sandhost_host_diagnose(sandhost_host* host, const char* backend);
/* Reads the config again, for later actions, and returns 1. If the config is not valid, nothing
 * changes: this returns 0 and, unless `error` is null, sets `*error` as sandhost_host_open does. */
SANDHOST_API int sandhost_host_reload(sandhost_host* host, char** error);
/* Returns how busy the host is, as a JSON object with the keys running, queued, sessions,
 * durable_sessions, sleeping_sessions and pools. Each pool has the keys backend, ready and size.
 * Returns null if the host is closed. */
SANDHOST_API char* sandhost_host_load(sandhost_host* host);
/* Removes what dead hosts have left in one backend or, if `backend` is null, in each that the
 * config mentions, and blocks meanwhile. A dry run removes nothing. Returns a JSON array of objects
 * with the keys backend, removed and problem. */
SANDHOST_API char* sandhost_host_collect_garbage(sandhost_host* host, const char* backend,
                                                 int dry_run);

/* Makes a client, which the caller frees with sandhost_client_free. Clients cannot see each other's
 * sessions, and they share the queue fairly. `client_json` has a name, and may have the keys
 * backends, concurrency, max_sessions, is_only_client and admin, which host.hpp describes. On
 * failure, this returns null and sets `*error` as sandhost_host_open does. */
SANDHOST_API sandhost_client* sandhost_client_new(const char* client_json, char** error);
/* Frees a client. The actions and sessions that were started for it go on. */
SANDHOST_API void sandhost_client_free(sandhost_client* client);
/* Gives this client's rights to the sessions and the actions under way for its name. An action on a
 * backend that the client may no longer use is cancelled. */
SANDHOST_API void sandhost_host_update_client(sandhost_host* host, const sandhost_client* client);
/* Cancels every action of the client with this name, and starts closing its sessions. */
SANDHOST_API void sandhost_host_remove_client(sandhost_host* host, const char* name);
/* Returns a JSON array with the names of the backends that a client may use or, if `client` is
 * null, of all backends. */
SANDHOST_API char* sandhost_host_backends(sandhost_host* host, const sandhost_client* client);
/* From now on, refuses each action that would wake a durable session, with the error Draining, so
 * that the caller turns to a host that is not about to close. */
SANDHOST_API void sandhost_host_stop_waking(sandhost_host* host);

/* The bits of `streams`, which choose what goes through sandhost_operation_write, _read and
 * _next_call. A request that has `tools` needs the third. */
enum { SANDHOST_STREAM_INPUT = 1, SANDHOST_STREAM_OUTPUT = 2, SANDHOST_STREAM_TOOL_CALLS = 4 };

/* Starts an action without blocking, and returns an operation that the caller frees with
 * sandhost_operation_free. Every failure, even bad JSON, is reported in the result, and null means
 * only that memory ran out. In the JSON, {"attachment": N} stands for attachments[N]. */
SANDHOST_API sandhost_operation* sandhost_start(sandhost_host* host, const char* action_json,
                                                const sandhost_bytes* attachments,
                                                size_t attachment_count, unsigned streams);
/* Starts an action for a client. With a null `client`, this is the same as sandhost_start. */
SANDHOST_API sandhost_operation* sandhost_start_for(sandhost_host* host,
                                                    const sandhost_client* client,
                                                    const char* action_json,
                                                    const sandhost_bytes* attachments,
                                                    size_t attachment_count, unsigned streams);
/* Frees an operation, and cancels its action unless it was detached. */
SANDHOST_API void sandhost_operation_free(sandhost_operation* operation);
/* Lets the action go on after the operation is freed. */
SANDHOST_API void sandhost_operation_detach(sandhost_operation* operation);
/* Asks the action to stop, and does not wait. A session's cell is interrupted, as by Ctrl-C. */
SANDHOST_API void sandhost_operation_cancel(sandhost_operation* operation);
/* Sends a signal to the running code or command. `number` is Linux's number for the signal. */
SANDHOST_API void sandhost_operation_signal(sandhost_operation* operation, int number);
/* Changes the size of a command's terminal. */
SANDHOST_API void sandhost_operation_resize(sandhost_operation* operation, uint16_t columns,
                                            uint16_t rows);

/* An operation's events. They hold while, in turn, getting the result, reading, writing and taking
 * the next call would not block. All of them hold once the action has ended. */
enum { SANDHOST_FINISHED = 0, SANDHOST_READABLE = 1, SANDHOST_WRITABLE = 2, SANDHOST_CALLED = 3 };

/* Blocks until the event holds or the time has passed. Returns 1 if it holds, and 0 if not. */
SANDHOST_API int sandhost_operation_wait_for(sandhost_operation* operation, int event,
                                             uint32_t milliseconds);
/* Returns an fd that polls readable while the event holds, or -1 if fds ran out. The operation owns
 * the fd, so the caller must not read or close it. */
SANDHOST_API int sandhost_operation_event_fd(sandhost_operation* operation, int event);

/* Makes a watcher, which the caller frees with sandhost_watcher_free. Returns null if memory or fds
 * ran out. */
SANDHOST_API sandhost_watcher* sandhost_watcher_new(void);
/* Frees a watcher. A watcher and its operations may be freed in any order. */
SANDHOST_API void sandhost_watcher_free(sandhost_watcher* watcher);
/* Makes the watcher queue `tag` whenever one of the operation's events may have come to hold. Check
 * the events once after this call, since earlier changes are not queued. Adding an operation again
 * replaces its tag. Returns 0 if memory ran out. */
SANDHOST_API int sandhost_watcher_add(sandhost_watcher* watcher, sandhost_operation* operation,
                                      uint64_t tag);
/* Returns an fd that polls readable while any tag is queued. The watcher owns the fd. */
SANDHOST_API int sandhost_watcher_fd(sandhost_watcher* watcher);
/* Moves up to `capacity` queued tags into `tags` without blocking, and returns their count. A tag
 * is queued at most once at a time, and stays queued if its operation is freed. */
SANDHOST_API size_t sandhost_watcher_take(sandhost_watcher* watcher, uint64_t* tags,
                                          size_t capacity);

/* The output streams. SANDHOST_END means that no more output will come. */
enum { SANDHOST_END = 0, SANDHOST_STDOUT = 1, SANDHOST_STDERR = 2 };

/* Blocks until streamed output has come, sets `*chunk` to it, and returns its stream. The bytes are
 * valid until the next read, so only one thread at a time may read. */
SANDHOST_API int sandhost_operation_read(sandhost_operation* operation, sandhost_bytes* chunk);
/* Blocks until there is room, copies the bytes to the streamed input, and returns 1. Returns 0, and
 * drops the bytes, if the action wants no more input. */
SANDHOST_API int sandhost_operation_write(sandhost_operation* operation, const char* data,
                                          size_t length);
/* Ends the streamed input. */
SANDHOST_API void sandhost_operation_close_input(sandhost_operation* operation);

/* A call that the code has made to one of the request's `tools`. */
typedef struct sandhost_tool_call {
  uint64_t id;
  const char* name;
  /* What the code sent. It should be a JSON object, but it is hostile and has not been checked. */
  sandhost_bytes arguments;
  /* If this is not zero, nothing waits any longer for the earlier call with this id. Stop that call
   * if possible, and answer it all the same. */
  int is_withdrawn;
} sandhost_tool_call;

/* Blocks until the code calls a tool or withdraws a call, and returns that, for the caller to free
 * with sandhost_tool_call_free. Returns null once the action has ended. Several threads may wait
 * here. */
SANDHOST_API sandhost_tool_call* sandhost_operation_next_call(sandhost_operation* operation);
SANDHOST_API void sandhost_tool_call_free(sandhost_tool_call* call);
/* Answers a call, and does not block. If `error` is null, `content` is the result as JSON.
 * Otherwise `error` names the kind of failure, and `content` is the message for the code. */
SANDHOST_API void sandhost_operation_answer(sandhost_operation* operation, uint64_t id,
                                            const char* content, size_t length, const char* error);

/* Each function below blocks until the action has ended. What it returns is valid until the
 * operation is freed. */

/* Returns "ok", "error", "timeout", "out_of_memory", "cancelled", "rejected", "unavailable" or
 * "lost". */
SANDHOST_API const char* sandhost_result_status(sandhost_operation* operation);
/* Returns the exit code, or -1 if the code did not end by itself. */
SANDHOST_API int sandhost_result_exit_code(sandhost_operation* operation);
/* Returns the result as JSON, or null if memory ran out. If `with_bytes` is zero, the JSON leaves
 * out stdout, stderr and the content of files. */
SANDHOST_API const char* sandhost_result_json(sandhost_operation* operation, int with_bytes);
/* Returns the exact bytes of SANDHOST_STDOUT or SANDHOST_STDERR. */
SANDHOST_API sandhost_bytes sandhost_result_output(sandhost_operation* operation, int stream);
/* Returns the content of files[index]. Past the last file, `data` is null. */
SANDHOST_API sandhost_bytes sandhost_result_file(sandhost_operation* operation, size_t index);

/* A folder keeps a folder of this machine and one session's working folder the same. It only makes
 * and takes bytes, so the session may be on a server. Only one thread at a time may use it.
 *
 * To sync, call sandhost_folder_begin. Then, for as long as sandhost_folder_next_round returns 1:
 * start a `sync_folder` action with both streams, write to it all that sandhost_folder_read gives,
 * close its input, give its output to sandhost_folder_write and, if its status is ok, call
 * sandhost_folder_end_round. A sync may be abandoned at any point, and the next one catches up.
 *
 * These functions block. On failure, each returns null or -1, and sets `*error` as
 * sandhost_host_open does. */
typedef struct sandhost_folder sandhost_folder;

/* Sync with the first of these before each action, and with the second after it. */
enum { SANDHOST_COPY_IN = 0, SANDHOST_COPY_OUT = 1 };

/* Opens a folder, which the caller frees with sandhost_folder_free. A dry run writes nothing. */
SANDHOST_API sandhost_folder* sandhost_folder_open(const char* path, int dry_run, char** error);
SANDHOST_API void sandhost_folder_free(sandhost_folder* folder);
SANDHOST_API void sandhost_folder_begin(sandhost_folder* folder, int direction);
SANDHOST_API int sandhost_folder_next_round(sandhost_folder* folder, char** error);
/* Sets `*piece`, which is valid until the next call, and returns 1. Returns 0 after the last. */
SANDHOST_API int sandhost_folder_read(sandhost_folder* folder, sandhost_bytes* piece, char** error);
SANDHOST_API int sandhost_folder_write(sandhost_folder* folder, const char* data, size_t length,
                                       char** error);
SANDHOST_API int sandhost_folder_end_round(sandhost_folder* folder, char** error);
/* Returns what has been done since the last report, as a JSON object with the keys written,
 * deleted, warnings and is_complete. Each action's result has warnings too. */
SANDHOST_API char* sandhost_folder_report(sandhost_folder* folder);

#ifdef __cplusplus
}
#endif

#endif /* SANDHOST_SANDHOST_H */
