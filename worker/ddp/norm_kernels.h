#pragma once

// Group normalisation of one channels-last image on a CPU, fused with the sum before it and the
// SiLU after it. LibTorch's channels-last kernel vectorises within a group, and the UNet's groups
// are 1 to 16 channels wide. These vectorise across groups.

#include <cstdint>

namespace dslaunch::worker::ddp {

inline constexpr std::int64_t kNormGroups = 32;
inline constexpr double kNormEpsilon = 1e-5;

/// What both passes read. Arrays of floats have a value for each channel.
struct NormImage {
  std::int64_t pixels;
  std::int64_t channels;  ///< A multiple of kNormGroups.
  bool is_bf16;           ///< The type of the pixels x channels arrays; else fp32.
  bool silu;
  const void* input;
  const float* weight;
  const float* bias;

  /// The normalised value is (input - centre) x scale. The forward pass writes both.
  float* centre;
  float* scale;
};

/// `shift`, if not null, is added to the input first.
void NormForward(const NormImage& image, const float* shift, void* output);

struct NormGradients {
  void* input;
  float* weight;
  float* bias;
  float* shift;
};

void NormBackward(const NormImage& image, const void* output_gradient,
                  const NormGradients& gradients);

}  // namespace dslaunch::worker::ddp
