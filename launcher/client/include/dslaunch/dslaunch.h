/* libdslaunch: what a rank can ask of the launcher that started it.
 *
 * Every function may be called from any thread, and a call that waits does not hold up the
 * others. Keys, values and names are private to one attempt of one job. The library depends on
 * neither gRPC nor Protobuf: it talks to the node's agent over a Unix socket.
 */
#ifndef DSLAUNCH_DSLAUNCH_H
#define DSLAUNCH_DSLAUNCH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DSLAUNCH_API __attribute__((visibility("default")))

/* Limits, in bytes. A call past one fails with DSLAUNCH_INVALID_ARGUMENT. */
#define DSLAUNCH_MAX_KEY_SIZE 4096
#define DSLAUNCH_MAX_VALUE_SIZE 16777216

/* sizeof(ncclUniqueId) */
#define DSLAUNCH_NCCL_ID_SIZE 128

/* A timeout_ms that never runs out. A timeout of 0 looks once and does not wait. */
#define DSLAUNCH_WAIT_FOREVER (-1)

/* Later releases may add codes: treat any other than DSLAUNCH_OK as a failure. */
typedef enum dslaunch_status {
  DSLAUNCH_OK = 0,
  DSLAUNCH_NOT_LAUNCHED = 1, /* this process is not a rank of a dslaunch job */
  DSLAUNCH_TIMEOUT = 2,
  DSLAUNCH_INVALID_ARGUMENT = 3,
  DSLAUNCH_DISCONNECTED = 4, /* the agent is gone, or this attempt is over */
  DSLAUNCH_PEER_EXITED = 5,  /* a rank that the call needs has exited */
  DSLAUNCH_OUT_OF_MEMORY = 6
} dslaunch_status;

/* Facts about this rank. The client owns them; later releases may append members. */
typedef struct dslaunch_rank_info {
  int32_t rank;
  int32_t world_size;
  int32_t local_rank;
  int32_t local_world_size;
  int32_t node_rank;
  int32_t node_count;
  int32_t attempt;            /* from 1 */
  int32_t output_is_terminal; /* whether a person is watching: the rank's own stdout cannot tell */
  const char* job_id;
  const char* host;
} dslaunch_rank_info;

/* Bytes from the library. Release them with dslaunch_buffer_free. */
typedef struct dslaunch_buffer {
  void* data;
  size_t size;
} dslaunch_buffer;

typedef struct dslaunch_metric {
  const char* name; /* UTF-8 */
  double value;
} dslaunch_metric;

typedef struct dslaunch_client dslaunch_client;

/* Why this thread's latest failed call failed. Valid until its next call. */
DSLAUNCH_API const char* dslaunch_last_error(void);

DSLAUNCH_API dslaunch_status dslaunch_connect(dslaunch_client** client);

/* No call on the client may still be running. NULL is allowed. */
DSLAUNCH_API void dslaunch_close(dslaunch_client* client);

DSLAUNCH_API const dslaunch_rank_info* dslaunch_info(const dslaunch_client* client);

DSLAUNCH_API void dslaunch_buffer_free(dslaunch_buffer* buffer);

/* ---- The key-value store. A call that returned has taken effect for all ranks, exactly once. */

DSLAUNCH_API dslaunch_status dslaunch_set(dslaunch_client* client, const char* key, size_t key_size,
                                          const void* value, size_t value_size);

/* Waits for the key to exist. */
DSLAUNCH_API dslaunch_status dslaunch_get(dslaunch_client* client, const char* key, size_t key_size,
                                          int64_t timeout_ms, dslaunch_buffer* value);

/* Waits for all the keys to exist. A timeout names the missing ones. */
DSLAUNCH_API dslaunch_status dslaunch_wait(dslaunch_client* client, const char* const* keys,
                                           const size_t* key_sizes, size_t key_count,
                                           int64_t timeout_ms);

/* Adds to a value kept as decimal text; a missing key counts as 0. `total` may be NULL. */
DSLAUNCH_API dslaunch_status dslaunch_add(dslaunch_client* client, const char* key, size_t key_size,
                                          int64_t amount, int64_t* total);

/* Stores `desired` if the key holds `expected`, or is missing and `expected` is empty. `current`
 * is what the key holds afterwards (empty if missing). It and `swapped` may be NULL. */
DSLAUNCH_API dslaunch_status dslaunch_compare_set(dslaunch_client* client, const char* key,
                                                  size_t key_size, const void* expected,
                                                  size_t expected_size, const void* desired,
                                                  size_t desired_size, int* swapped,
                                                  dslaunch_buffer* current);

/* `existed` may be NULL. */
DSLAUNCH_API dslaunch_status dslaunch_delete(dslaunch_client* client, const char* key,
                                             size_t key_size, int* existed);

DSLAUNCH_API dslaunch_status dslaunch_count_keys(dslaunch_client* client, int64_t* count);

/* ---- Calls that every rank makes. Their names are apart from the store's keys, and reusable. */

/* Returns once every rank has called it with this name. A timeout names the missing ranks, and
 * the caller then no longer counts as having arrived. */
DSLAUNCH_API dslaunch_status dslaunch_barrier(dslaunch_client* client, const char* name,
                                              int64_t timeout_ms);

/* Copies `root`'s `size` bytes at `data` to every other rank's. The root does not wait. */
DSLAUNCH_API dslaunch_status dslaunch_broadcast(dslaunch_client* client, const char* name,
                                                int32_t root, void* data, size_t size,
                                                int64_t timeout_ms);

/* `id` points to an ncclUniqueId, which `root` has filled with ncclGetUniqueId. The ID names a
 * socket in the root's process, so the root must live until the communicator is up. */
DSLAUNCH_API dslaunch_status dslaunch_broadcast_nccl_id(dslaunch_client* client, int32_t root,
                                                        void* id, int64_t timeout_ms);

/* ---- Progress. The latest of each rank goes in the job's report. */

/* Does not wait for an answer, so it is cheap enough for every step. At most 64 metrics. */
DSLAUNCH_API dslaunch_status dslaunch_report_progress(dslaunch_client* client, int64_t step,
                                                      const dslaunch_metric* metrics,
                                                      size_t metric_count);

/* ---- Stacks. */

/* Lets dslaunch see this process's main thread in a hang, or in `dslaunch stacks`, with no
 * debugger. It installs a handler for SIGURG, which like any handler may cut a sleep or a poll
 * short with EINTR. Returns 1, or 0 if this is not a rank or the program has its own use for
 * SIGURG. */
DSLAUNCH_API int dslaunch_enable_stacks(void);

#ifdef __cplusplus
}
#endif

#endif /* DSLAUNCH_DSLAUNCH_H */
