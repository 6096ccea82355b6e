#include "worker/data/batch.h"

#include <ATen/ops/empty.h>

namespace dslaunch::worker {

Batch LoadBatch(const ImageSet& set, const Share& share, c10::Device device) {
  const auto count = static_cast<std::int64_t>(share.items.size());
  // From pinned memory the copy does not wait for the GPU, and LibTorch keeps it until it is done.
  const auto host = at::TensorOptions().pinned_memory(device.is_cuda());
  const at::Tensor images = at::empty(
      {count, ImageSet::kChannels, ImageSet::kSide, ImageSet::kSide}, host.dtype(at::kFloat));
  const at::Tensor labels = at::empty({count}, host.dtype(at::kLong));

  auto* values = images.data_ptr<float>();
  auto* label = labels.data_ptr<std::int64_t>();
  for (const std::uint32_t item : share.items) {
    set.CopyScaled(item, std::span<float, ImageSet::kValues>(values, ImageSet::kValues));
    values += ImageSet::kValues;
    *label++ = set.Label(item);
  }
  return {.images = images.to(device, at::kFloat, /*non_blocking=*/true),
          .labels = labels.to(device, at::kLong, /*non_blocking=*/true),
          .whole_size = share.batch_size,
          .fraction = static_cast<double>(count) / static_cast<double>(share.batch_size)};
}

}  // namespace dslaunch::worker
