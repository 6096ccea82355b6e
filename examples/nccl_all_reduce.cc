// An all-reduce on NCCL alone, with no MPI and no PyTorch: dslaunch carries the unique ID.
//
//   dslaunch --num_gpus 2 build/examples/nccl_all_reduce
#include <cuda_runtime_api.h>
#include <dslaunch/dslaunch.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>

namespace {

void Require(bool ok, const char* library, const char* error) {
  if (ok) return;
  static_cast<void>(std::fprintf(stderr, "nccl_all_reduce: %s: %s\n", library, error));
  std::exit(1);
}

void Check(dslaunch_status s) { Require(s == DSLAUNCH_OK, "dslaunch", dslaunch_last_error()); }
void Check(cudaError_t s) { Require(s == cudaSuccess, "CUDA", cudaGetErrorString(s)); }
void Check(ncclResult_t s) { Require(s == ncclSuccess, "NCCL", ncclGetErrorString(s)); }

}  // namespace

int main() {
  dslaunch_client* client = nullptr;
  Check(dslaunch_connect(&client));
  const dslaunch_rank_info& me = *dslaunch_info(client);

  ncclUniqueId id{};
  static_assert(sizeof id == DSLAUNCH_NCCL_ID_SIZE);
  if (me.rank == 0) Check(ncclGetUniqueId(&id));
  Check(dslaunch_broadcast_nccl_id(client, /*root=*/0, &id, /*timeout_ms=*/60'000));

  Check(cudaSetDevice(me.local_rank));
  ncclComm_t communicator = nullptr;
  Check(ncclCommInitRank(&communicator, me.world_size, id, me.rank));

  int value = me.rank + 1;
  void* on_gpu = nullptr;
  Check(cudaMalloc(&on_gpu, sizeof value));
  Check(cudaMemcpy(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice));
  Check(ncclAllReduce(on_gpu, on_gpu, 1, ncclInt32, ncclSum, communicator, /*stream=*/nullptr));
  Check(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));
  const int expected = me.world_size * (me.world_size + 1) / 2;
  std::printf("sum %d, expected %d\n", value, expected);

  Check(cudaFree(on_gpu));
  Check(ncclCommDestroy(communicator));
  dslaunch_close(client);
  return value == expected ? 0 : 1;
}
