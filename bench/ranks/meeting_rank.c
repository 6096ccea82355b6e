/* Usage: meeting_rank ID_FILE
 * Rank 0 shares the NCCL unique ID in the file, and the others check that they got it. All then
 * pass a barrier. */
#include <dslaunch/dslaunch.h>
#include <stdio.h>
#include <string.h>

static int Fail(const char* why) {
  (void)fprintf(stderr, "meeting_rank: %s\n", why);
  return 1;
}

int main(int argc, char** argv) {
  const int64_t timeout_ms = 120000;
  char expected[DSLAUNCH_NCCL_ID_SIZE];
  FILE* file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (file == NULL || fread(expected, sizeof expected, 1, file) != 1) return Fail("no ID to read");
  (void)fclose(file);

  dslaunch_client* client = NULL;
  if (dslaunch_connect(&client) != DSLAUNCH_OK) return Fail(dslaunch_last_error());
  const int is_root = dslaunch_info(client)->rank == 0;
  char received[DSLAUNCH_NCCL_ID_SIZE] = {0};
  char* id = is_root ? expected : received;
  if (dslaunch_broadcast_nccl_id(client, 0, id, timeout_ms) != DSLAUNCH_OK ||
      dslaunch_barrier(client, "all have the ID", timeout_ms) != DSLAUNCH_OK) {
    return Fail(dslaunch_last_error());
  }
  if (memcmp(id, expected, sizeof expected) != 0) return Fail("the ID is not rank 0's");
  if (is_root) printf("%d ranks have met\n", dslaunch_info(client)->world_size);
  dslaunch_close(client);
  return 0;
}
