#include "worker/cifar10/conv_relu_pool_kernel.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

// The loader picks the version that the processor can run.
#ifdef __x86_64__
#define DSLAUNCH_FOR_EACH_PROCESSOR __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define DSLAUNCH_FOR_EACH_PROCESSOR
#endif

namespace dslaunch::worker::cifar10::kernel {
namespace {

constexpr std::int64_t kLanes = 8;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = std::int32_t __attribute__((vector_size(kLanes * sizeof(std::int32_t))));

/// Floats, wherever they start.
struct __attribute__((packed, may_alias)) Unaligned {
  Floats lanes;
};

const Unaligned* At(const float* first) { return reinterpret_cast<const Unaligned*>(first); }
Unaligned* At(float* first) { return reinterpret_cast<Unaligned*>(first); }

std::int64_t BlockSize(const Shape& shape) { return (1 + (shape.inputs * kSide * kSide)) * kLanes; }

std::vector<float> Zeros(std::int64_t count) {
  return std::vector<float>(static_cast<std::size_t>(count));
}

/// Two pools side by side, whose first patch starts at `start`, for a block of output channels: one
/// channel a lane. Their eight sums are enough to keep the multipliers busy, and fit the registers.
DSLAUNCH_FOR_EACH_PROCESSOR
void PoolPair(const Shape& shape, const float* block, const float* image, std::int64_t start,
              std::int64_t channels, float* output, std::int32_t* winners) {
  const std::int64_t width = shape.width;
  std::array<Floats, 8> sums;  // two rows of four
  sums.fill(At(block)->lanes);
  for (std::int64_t input = 0; input < shape.inputs; ++input) {
    const float* row = image + (input * shape.height * width) + start;
    for (std::int64_t y = 0; y < kSide; ++y, row += width) {
#pragma GCC unroll 1
      for (std::int64_t x = 0; x < kSide; ++x) {
        block += kLanes;
        const Floats tap = At(block)->lanes;
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) sums[i] += tap * row[(i / 4 * width) + (i % 4) + x];
      }
    }
  }

  const std::int64_t plane = shape.PooledHeight() * shape.PooledWidth();
#pragma GCC unroll 2
  for (int pool = 0; pool < 2; ++pool) {
    Floats best{};
    Ints winner = Ints{} - 1;
#pragma GCC unroll 4
    for (int corner = 0; corner < 4; ++corner) {
      const int column = (2 * pool) + (corner % 2);
      const Floats sum = sums[(corner / 2 * 4) + column];
      const Ints wins = (sum > best) | (sum != sum);  // NOLINT(misc-redundant-expression): NaN
      best = wins ? sum : best;
      winner =
          wins ? Ints{} + static_cast<std::int32_t>(start + (corner / 2 * width) + column) : winner;
    }
    for (std::int64_t lane = 0; lane < channels; ++lane) {
      output[(lane * plane) + pool] = best[lane];
      winners[(lane * plane) + pool] = winner[lane];
    }
  }
}

/// For one output channel: adds each patch of the image, times its gradient, to the filter's.
DSLAUNCH_FOR_EACH_PROCESSOR
void AddPatchesToFilter(const Shape& shape, std::span<const Backward::Patch> patches,
                        const float* image, float* to_filter) {
  const std::int64_t width = shape.width;
  for (std::int64_t input = 0; input < shape.inputs; ++input, image += shape.height * width) {
    std::array<Floats, kSide> rows{};
    for (const auto [start, gradient] : patches) {
#pragma GCC unroll 5
      for (int y = 0; y < kSide; ++y) rows[y] += gradient * At(image + start + (y * width))->lanes;
    }
#pragma GCC unroll 5
    for (int y = 0; y < kSide; ++y, to_filter += kLanes) At(to_filter)->lanes += rows[y];
  }
}

/// For one output channel: adds the filter, times each patch's gradient, to the image's.
DSLAUNCH_FOR_EACH_PROCESSOR
void AddFilterToPatches(const Shape& shape, std::span<const Backward::Patch> patches,
                        const float* filter, float* to_image) {
  const Shape size = shape;  // a copy, which the writes below cannot change
  for (const auto [start, gradient] : patches) {
    const float* taps = filter;
    for (std::int64_t input = 0; input < size.inputs; ++input) {
      float* patch = to_image + (input * size.height * size.width) + start;
#pragma GCC unroll 5
      for (int y = 0; y < kSide; ++y, taps += kLanes) {
        At(patch + (y * size.width))->lanes += gradient * At(taps)->lanes;
      }
    }
  }
}

}  // namespace

Forward::Forward(const Shape& shape, const float* filters, const float* bias)
    : shape_(shape), filters_(Zeros((shape.outputs + kLanes - 1) / kLanes * BlockSize(shape))) {
  for (std::int64_t output = 0; output < shape.outputs; ++output) {
    float* lane = filters_.data() + (output / kLanes * BlockSize(shape)) + (output % kLanes);
    *lane = bias[output];
    for (std::int64_t tap = 1; tap <= shape.inputs * kSide * kSide; ++tap)
      lane[tap * kLanes] = *filters++;
  }
}

void Forward::Run(const float* image, float* output, std::int32_t* winners) const {
  const std::int64_t rows = shape_.PooledHeight();
  const std::int64_t columns = shape_.PooledWidth();
  for (std::int64_t first = 0; first < shape_.outputs; first += kLanes) {
    const float* block = filters_.data() + (first / kLanes * BlockSize(shape_));
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t next = 0; next < columns; next += 2) {
        const std::int64_t column = std::min(next, columns - 2);  // an odd last one overlaps
        const std::int64_t at = (((first * rows) + row) * columns) + column;
        PoolPair(shape_, block, image, 2 * ((row * shape_.width) + column),
                 std::min(kLanes, shape_.outputs - first), output + at, winners + at);
      }
    }
  }
}

Backward::Backward(const Shape& shape, const float* filters)
    : shape_(shape),
      patches_(static_cast<std::size_t>(shape.PooledHeight() * shape.PooledWidth())),
      to_bias_(Zeros(shape.outputs)),
      filters_(Zeros(shape.outputs * shape.inputs * kSide * kLanes)),
      to_filters_(filters_),
      image_(Zeros(shape.InputSize() + kLanes)),
      to_image_(image_) {
  for (std::int64_t row = 0; row < shape.outputs * shape.inputs * kSide; ++row) {
    std::copy_n(filters + (row * kSide), kSide, filters_.data() + (row * kLanes));
  }
}

void Backward::Add(const float* image, const float* gradient, const std::int32_t* winners,
                   float* to_image) {
  std::copy_n(image, shape_.InputSize(), image_.data());
  if (to_image != nullptr) std::ranges::fill(to_image_, 0.0F);
  const std::int64_t filter_size = shape_.inputs * kSide * kLanes;
  for (std::int64_t output = 0; output < shape_.outputs; ++output) {
    // Without a branch, which would be mispredicted half the time.
    std::size_t count = 0;
    for (std::size_t i = 0; i < patches_.size(); ++i, ++gradient, ++winners) {
      patches_[count] = {*winners, *gradient};
      count += *winners >= 0 ? 1 : 0;
    }
    const std::span<const Patch> patches(patches_.data(), count);
    float sum = 0;
    for (const Patch& patch : patches) sum += patch.gradient;
    to_bias_[static_cast<std::size_t>(output)] += sum;
    AddPatchesToFilter(shape_, patches, image_.data(), to_filters_.data() + (output * filter_size));
    if (to_image == nullptr) continue;
    AddFilterToPatches(shape_, patches, filters_.data() + (output * filter_size), to_image_.data());
  }
  if (to_image != nullptr) std::copy_n(to_image_.data(), shape_.InputSize(), to_image);
}

void Backward::Finish(float* to_filters, float* to_bias) const {
  for (std::int64_t row = 0; row < shape_.outputs * shape_.inputs * kSide; ++row) {
    std::copy_n(to_filters_.data() + (row * kLanes), kSide, to_filters + (row * kSide));
  }
  std::ranges::copy(to_bias_, to_bias);
}

}  // namespace dslaunch::worker::cifar10::kernel
