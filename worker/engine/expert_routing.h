#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace dslaunch::worker {

/// How a gate chooses experts. Noise and capacity apply to training alone, so in evaluation a
/// token's result depends neither on chance nor on the tokens beside it.
struct GateConfig {
  enum class Noise : std::uint8_t {
    kNone,
    kRSample,  ///< Gumbel noise on the logits, for the choice alone. Top-1 only.
    kJitter,   ///< The gate's input times U(0.99, 1.01).
  };

  std::int64_t top_k = 1;  ///< 1 or 2
  Noise noise = Noise::kNone;

  /// An expert takes at most max(min_capacity, factor x top_k x tokens / experts) of a rank's.
  double capacity_factor = 1;
  std::int64_t min_capacity = 0;
};

/// The choices that got a place, ordered by expert.
struct Routing {
  at::Tensor tokens;        ///< Each choice's token.
  at::Tensor weights;       ///< What the expert's output counts for.
  at::Tensor counts;        ///< Choices for each expert.
  at::Tensor balance_loss;  ///< 1 if the experts are chosen evenly, and more if not.
};

/// `tokens` is tokens x width, and `gate` experts x width in fp32.
[[nodiscard]] Routing Route(const at::Tensor& tokens, const at::Tensor& gate,
                            const GateConfig& config, bool training);

}  // namespace dslaunch::worker
