#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/distributed/job.h"

namespace dslaunch::worker {

/// Collectives over all ranks, on contiguous tensors of Device(), in place.
///
/// On a CPU a call returns when it is done, and throws PeerFailure if a connection breaks. On a GPU
/// it is ordered on the current stream, and NCCL's watchdog ends a process whose peers are gone.
class Group {
 public:
  /// Collective. Workers get theirs from Job::Connect.
  Group(const RankInfo& info, const c10::intrusive_ptr<c10d::Store>& store, bool use_gpus);

  [[nodiscard]] int Rank() const { return rank_; }
  [[nodiscard]] int Size() const { return size_; }
  [[nodiscard]] c10::Device Device() const { return device_; }

  /// As in "2 ranks on CPUs over gloo".
  [[nodiscard]] std::string Describe() const;

  void Sum(const at::Tensor& tensor);

  /// Copies rank 0's tensor to the others.
  void Broadcast(const at::Tensor& tensor);

  /// Collective. Finishes what is in flight and frees the communicator.
  void Close();

 private:
  int rank_;
  int size_;
  c10::Device device_ = c10::kCPU;
  c10::intrusive_ptr<c10d::Backend> backend_;  ///< Null if there is no one to talk to.
};

}  // namespace dslaunch::worker
