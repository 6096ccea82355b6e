#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <vector>

#include "worker/engine/bucket.h"

namespace dslaunch::worker {

/// Collects gradients as autograd finishes them, and sums each full bucket over its replicas while
/// the backward pass goes on. The sums arrive in each bucket's `gradient`.
///
/// Every rank sends the buckets in one order, so ranks whose graphs differ still meet.
class GradientReducer {
 public:
  /// With `shards`, a whole bucket of gradients exists only while it fills and travels.
  GradientReducer(std::vector<Bucket>& buckets, bool shards);
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;
  ~GradientReducer();

  /// Collective. Adds the gradient of `loss` times `weight`. `last` ends the step's passes.
  void Backward(const at::Tensor& loss, double weight, bool last);

  /// Collective. Completes the step's sums, if its last pass has not.
  void Finish();

  /// Zeroes the gradients for the next step.
  void Clear();

  /// How long the step's passes were held up by collectives.
  [[nodiscard]] double SecondsWaited() const { return seconds_waited_; }

 private:
  class Hook;

  struct Collector {
    at::Tensor whole;
    std::size_t missing = 0;  ///< Gradients that this pass has not brought yet.
    Pending sum;
  };

  void Collect(std::size_t index, const Bucket::Slot& slot);
  void Send();
  void Receive();
  void SendAndReceiveAll();

  std::vector<Bucket>& buckets_;
  bool shards_;
  std::vector<Collector> collectors_;
  bool in_backward_ = false;
  bool sends_ = false;  ///< In this pass.
  bool is_summed_ = false;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  double seconds_waited_ = 0;
};

}  // namespace dslaunch::worker
