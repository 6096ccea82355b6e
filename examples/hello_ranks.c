/* The ranks count themselves through the store.
 *
 *   dslaunch --nproc-per-node 4 build/examples/hello_ranks
 */
#include <dslaunch/dslaunch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void Check(dslaunch_status status) {
  if (status == DSLAUNCH_OK) return;
  (void)fprintf(stderr, "hello_ranks: %s\n", dslaunch_last_error());
  exit(1);
}

int main(void) {
  const int64_t timeout_ms = 60000;
  const char* key = "sum of ranks";
  dslaunch_client* client = NULL;
  Check(dslaunch_connect(&client));
  const dslaunch_rank_info* me = dslaunch_info(client);
  printf("hello from rank %d of %d on %s\n", me->rank, me->world_size, me->host);

  Check(dslaunch_add(client, key, strlen(key), me->rank, NULL));
  Check(dslaunch_barrier(client, "all have added", timeout_ms));
  int64_t sum = 0;
  Check(dslaunch_add(client, key, strlen(key), 0, &sum));
  if (me->rank == 0) printf("the ranks add up to %" PRId64 "\n", sum);

  const dslaunch_metric metric = {"sum", (double)sum};
  Check(dslaunch_report_progress(client, 1, &metric, 1));
  dslaunch_close(client);
  return 0;
}
