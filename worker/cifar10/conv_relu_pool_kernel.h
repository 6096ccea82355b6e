#pragma once

#include <cstdint>
#include <vector>

/// A 5x5 convolution, ReLU and 2x2 max pooling of one image, on contiguous floats.
namespace dslaunch::worker::cifar10::kernel {

inline constexpr std::int64_t kSide = 5;

struct Shape {
  std::int64_t inputs;   ///< Channels.
  std::int64_t outputs;  ///< Channels.
  std::int64_t height;   ///< Of the input.
  std::int64_t width;

  [[nodiscard]] std::int64_t PooledHeight() const { return (height - kSide + 1) / 2; }
  [[nodiscard]] std::int64_t PooledWidth() const { return (width - kSide + 1) / 2; }
  [[nodiscard]] std::int64_t InputSize() const { return inputs * height * width; }
  [[nodiscard]] std::int64_t OutputSize() const { return outputs * PooledHeight() * PooledWidth(); }
  [[nodiscard]] bool IsSupported() const { return PooledHeight() >= 1 && PooledWidth() >= 2; }
};

class Forward {
 public:
  Forward(const Shape& shape, const float* filters, const float* bias);

  /// `winners` gets where in an input plane each output's patch starts, or -1 if ReLU cut it off.
  void Run(const float* image, float* output, std::int32_t* winners) const;

 private:
  Shape shape_;
  std::vector<float> filters_;  ///< For each block of outputs: the bias and then each tap.
};

/// Only a pool's winner has a gradient, and only if it is positive, so about one patch in eight
/// takes part.
class Backward {
 public:
  Backward(const Shape& shape, const float* filters);

  /// Adds one image's part. `to_image` may be null.
  void Add(const float* image, const float* gradient, const std::int32_t* winners, float* to_image);

  void Finish(float* to_filters, float* to_bias) const;

  struct Patch {
    std::int32_t start;
    float gradient;
  };

 private:
  Shape shape_;
  std::vector<Patch> patches_;
  std::vector<float> to_bias_;

  // Padded, so that a patch's row of 5 can be read and written as a whole vector.
  std::vector<float> filters_;
  std::vector<float> to_filters_;
  std::vector<float> image_;
  std::vector<float> to_image_;
};

}  // namespace dslaunch::worker::cifar10::kernel
