#pragma once

#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>

namespace dslaunch::worker::detection {

/// How a layer's weights start. Biases start at 0.
struct Init {
  enum class Kind : std::uint8_t {
    kFanOut,  ///< Normal, with variance 2 / fan-out.
    kFanIn,   ///< Uniform, with variance 1 / fan-in.
    kNormal,  ///< Normal, with `deviation`.
  };

  Kind kind = Kind::kFanOut;
  double deviation = 0;

  [[nodiscard]] static Init FanOut() { return {Kind::kFanOut}; }
  [[nodiscard]] static Init FanIn() { return {Kind::kFanIn}; }
  [[nodiscard]] static Init Normal(double deviation) { return {Kind::kNormal, deviation}; }

  void Apply(const at::Tensor& weight, const at::Tensor& bias) const;
};

/// A channels-last convolution, padded so that only its stride changes the size.
[[nodiscard]] torch::nn::Conv2d MakeConv(std::int64_t in, std::int64_t out, std::int64_t kernel,
                                         Init init, std::int64_t stride = 1, bool bias = true);

[[nodiscard]] torch::nn::Linear MakeLinear(std::int64_t in, std::int64_t out, Init init);

}  // namespace dslaunch::worker::detection
