#include "worker/ddp/stream.h"

namespace dslaunch::worker::ddp {

Stream::Stream(std::size_t item_count, std::size_t batch_size, std::uint32_t seed, int rank,
               int world_size)
    : item_count_(item_count),
      batch_size_(batch_size),
      seed_(seed),
      rank_(rank),
      world_size_(world_size),
      steps_per_pass_(static_cast<std::int64_t>(item_count / batch_size)) {}

Share Stream::ShareOf(std::int64_t step) {
  if (PassOf(step) != pass_) {
    pass_ = PassOf(step);
    sampler_.emplace(Shuffled(item_count_, seed_, pass_), batch_size_, rank_, world_size_);
  }
  return sampler_->ShareOf(static_cast<std::size_t>(step % steps_per_pass_));
}

std::uint64_t SeedFor(Draws draws, std::uint32_t seed, std::int64_t index) {
  // Starts that lie far apart keep seed 1 from repeating seed 0's draws a step later.
  constexpr std::uint32_t kGoldenRatio = 0x9E3779B9;
  const std::uint32_t start = ((3 * seed) + static_cast<std::uint32_t>(draws) + 1) * kGoldenRatio;
  return start + static_cast<std::uint64_t>(index);
}

}  // namespace dslaunch::worker::ddp
