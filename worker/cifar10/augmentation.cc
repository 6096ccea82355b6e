#include "worker/cifar10/augmentation.h"

#include <ATen/ATen.h>
#include <ATen/core/PhiloxRNGEngine.h>

#include <cstdlib>

namespace dslaunch::worker::cifar10 {
namespace {

constexpr std::int64_t kMaxShift = 2;

std::int64_t Reflect(std::int64_t position, std::int64_t last) {
  return last - std::abs(last - std::abs(position));
}

}  // namespace

at::Tensor Augment(const at::Tensor& images, std::span<const std::uint32_t> items,
                   std::uint32_t seed, std::int64_t epoch) {
  const std::int64_t side = images.size(2);
  const at::Tensor sources = at::empty({images.size(0), 1, side * side}, at::kLong);
  auto* source = sources.data_ptr<std::int64_t>();
  for (const std::uint32_t item : items) {
    const bool mirrors = (at::Philox4_32(seed, item)() + epoch) % 2 == 1;
    at::Philox4_32 random(seed, item, static_cast<std::uint64_t>(epoch) + 1);
    const std::int64_t down = (random() % ((2 * kMaxShift) + 1)) - kMaxShift;
    const std::int64_t right = (random() % ((2 * kMaxShift) + 1)) - kMaxShift;
    for (std::int64_t y = 0; y < side; ++y) {
      for (std::int64_t x = 0; x < side; ++x) {
        *source++ = (Reflect(y + down, side - 1) * side) +
                    Reflect((mirrors ? side - 1 - x : x) + right, side - 1);
      }
    }
  }
  const at::Tensor planes = images.flatten(2);
  return planes.gather(2, sources.to(images.device()).expand_as(planes)).view_as(images);
}

}  // namespace dslaunch::worker::cifar10
