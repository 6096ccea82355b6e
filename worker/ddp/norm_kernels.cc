#include "worker/ddp/norm_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

// The loader picks the widest copy that the CPU can run. Helpers are inlined into each copy.
#if defined(__x86_64__) && !defined(__clang__)
#define DSLAUNCH_FOR_EACH_CPU \
  [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define DSLAUNCH_FOR_EACH_CPU
#endif

// The next loop's arrays do not overlap.
#ifdef __clang__
#define DSLAUNCH_NO_OVERLAP
#else
#define DSLAUNCH_NO_OVERLAP _Pragma("GCC ivdep")
#endif

namespace dslaunch::worker::ddp {
namespace {

// Every loop takes this many channels down all the pixels, so its sums stay in registers.
constexpr std::size_t kLanes = kNormGroups;
using Lanes = std::array<float, kLanes>;
using Bf16 = std::uint16_t;

float Widen(float value) { return value; }
float Widen(Bf16 value) { return std::bit_cast<float>(std::uint32_t{value} << 16); }

void Narrow(float value, float& target) { target = value; }
void Narrow(float value, Bf16& target) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t nearest_even = bits + 0x7FFF + ((bits >> 16) & 1);
  target = static_cast<Bf16>(nearest_even >> 16);
}

Lanes LoadLanes(const float* values) {
  Lanes lanes;
  std::copy_n(values, kLanes, lanes.begin());
  return lanes;
}

/// Good to 3e-7. A call to std::exp would keep the loops from being vectorised.
float Sigmoid(float x) {
  // exp(-x) = 2^n exp(r). The sum rounds n, and leaves it in the low bits as a biased exponent.
  constexpr float kRounder = 0x1.8p23F + 127;
  const float power = std::min(std::max(-x, -60.0F), 60.0F);
  const float rounded = (power * std::numbers::log2e_v<float>)+kRounder;
  const float r = power - ((rounded - kRounder) * std::numbers::ln2_v<float>);
  float series = 1.0F / 720;
#pragma GCC unroll 6
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = (series * r) + term;
  }
  return 1 / (1 + (series * std::bit_cast<float>(std::bit_cast<std::uint32_t>(rounded) << 23)));
}

float SiluSlope(float x) {
  const float sigmoid = Sigmoid(x);
  return sigmoid * (1 + (x * (1 - sigmoid)));
}

template <typename Value, bool kSilu>
class NormPasses {
 public:
  explicit NormPasses(const NormImage& image)
      : image_(image),
        input_(static_cast<const Value*>(image.input)),
        channels_(static_cast<std::size_t>(image.channels)),
        group_size_(channels_ / kNormGroups),
        size_(channels_ * static_cast<std::size_t>(image.pixels)),
        pixels_(static_cast<float>(image.pixels)) {}

  void Forward(const float* shift, void* output) const {
    for (std::size_t first = 0; first < channels_; first += kLanes) MeasureChannels(first);
    for (std::size_t first = 0; first < channels_; first += group_size_) PoolGroup(first, shift);
    for (std::size_t first = 0; first < channels_; first += kLanes) {
      Normalise(first, static_cast<Value*>(output));
    }
  }

  void Backward(const void* output_gradient, const NormGradients& gradients) const {
    thread_local std::vector<float> before_silu;
    if (before_silu.size() < size_) before_silu.resize(size_);
    for (std::size_t first = 0; first < channels_; first += kLanes) {
      UndoSilu(first, static_cast<const Value*>(output_gradient), before_silu.data(), gradients);
    }
    for (std::size_t first = 0; first < channels_; first += kLanes) {
      UndoNorm(first, before_silu.data(), gradients);
    }
  }

 private:
  /// Leaves each channel's own mean in `centre`, and its variance in `scale`.
  void MeasureChannels(std::size_t first) const {
    Lanes mean{};
    Lanes squares{};
    for (std::size_t at = first; at < size_; at += channels_) {
      for (std::size_t i = 0; i < kLanes; ++i) mean[i] += Widen(input_[at + i]);
    }
    for (float& sum : mean) sum /= pixels_;
    for (std::size_t at = first; at < size_; at += channels_) {
      for (std::size_t i = 0; i < kLanes; ++i) {
        const float deviation = Widen(input_[at + i]) - mean[i];
        squares[i] += deviation * deviation;
      }
    }
    for (std::size_t i = 0; i < kLanes; ++i) {
      image_.centre[first + i] = mean[i];
      image_.scale[first + i] = squares[i] / pixels_;
    }
  }

  /// A shift moves only a channel's mean, so it costs no pass over the pixels.
  void PoolGroup(std::size_t first, const float* shift) const {
    const auto shift_of = [shift](std::size_t c) { return shift != nullptr ? shift[c] : 0.0; };
    const std::size_t end = first + group_size_;
    const auto count = static_cast<double>(group_size_);
    double mean = 0;
    for (std::size_t c = first; c < end; ++c) mean += (image_.centre[c] + shift_of(c)) / count;
    double variance = 0;
    for (std::size_t c = first; c < end; ++c) {
      const double offset = image_.centre[c] + shift_of(c) - mean;
      variance += (image_.scale[c] + (offset * offset)) / count;
    }
    for (std::size_t c = first; c < end; ++c) {
      image_.centre[c] = static_cast<float>(mean - shift_of(c));
      image_.scale[c] = static_cast<float>(1 / std::sqrt(variance + kNormEpsilon));
    }
  }

  void Normalise(std::size_t first, Value* output) const {
    const Lanes centre = LoadLanes(image_.centre + first);
    const Lanes bias = LoadLanes(image_.bias + first);
    Lanes gain = LoadLanes(image_.scale + first);
    for (std::size_t i = 0; i < kLanes; ++i) gain[i] *= image_.weight[first + i];
    for (std::size_t at = first; at < size_; at += channels_) {
      DSLAUNCH_NO_OVERLAP
      for (std::size_t i = 0; i < kLanes; ++i) {
        const float z = ((Widen(input_[at + i]) - centre[i]) * gain[i]) + bias[i];
        Narrow(kSilu ? z * Sigmoid(z) : z, output[at + i]);
      }
    }
  }

  /// Carries the gradient back through the SiLU, and sums the weight's and the bias's on the way.
  void UndoSilu(std::size_t first, const Value* output_gradient, float* before_silu,
                const NormGradients& gradients) const {
    const Lanes centre = LoadLanes(image_.centre + first);
    const Lanes scale = LoadLanes(image_.scale + first);
    const Lanes weight = LoadLanes(image_.weight + first);
    const Lanes bias = LoadLanes(image_.bias + first);
    Lanes for_weight{};
    Lanes for_bias{};
    for (std::size_t at = first; at < size_; at += channels_) {
      DSLAUNCH_NO_OVERLAP
      for (std::size_t i = 0; i < kLanes; ++i) {
        const float normalised = (Widen(input_[at + i]) - centre[i]) * scale[i];
        const float slope = kSilu ? SiluSlope((normalised * weight[i]) + bias[i]) : 1;
        const float gradient = Widen(output_gradient[at + i]) * slope;
        before_silu[at + i] = gradient;
        for_weight[i] += gradient * normalised;
        for_bias[i] += gradient;
      }
    }
    std::ranges::copy(for_weight, gradients.weight + first);
    std::ranges::copy(for_bias, gradients.bias + first);
  }

  /// The mean over channel `c`'s group of weight x `sums`, for one pixel.
  float GroupMean(std::size_t c, const float* sums) const {
    const std::size_t first = c - (c % group_size_);
    float sum = 0;
    for (std::size_t i = first; i < first + group_size_; ++i) sum += image_.weight[i] * sums[i];
    return sum / (pixels_ * static_cast<float>(group_size_));
  }

  void UndoNorm(std::size_t first, const float* before_silu, const NormGradients& gradients) const {
    const Lanes centre = LoadLanes(image_.centre + first);
    Lanes gain;
    Lanes through_mean;
    Lanes through_variance;
    for (std::size_t i = 0; i < kLanes; ++i) {
      const float scale = image_.scale[first + i];
      gain[i] = scale * image_.weight[first + i];
      through_mean[i] = scale * GroupMean(first + i, gradients.bias);
      through_variance[i] = scale * scale * GroupMean(first + i, gradients.weight);
    }
    auto* input_gradient = static_cast<Value*>(gradients.input);
    Lanes for_shift{};
    for (std::size_t at = first; at < size_; at += channels_) {
      DSLAUNCH_NO_OVERLAP
      for (std::size_t i = 0; i < kLanes; ++i) {
        const float gradient = (gain[i] * before_silu[at + i]) - through_mean[i] -
                               (through_variance[i] * (Widen(input_[at + i]) - centre[i]));
        Narrow(gradient, input_gradient[at + i]);
        for_shift[i] += gradient;
      }
    }
    std::ranges::copy(for_shift, gradients.shift + first);
  }

  NormImage image_;
  const Value* input_;
  std::size_t channels_;
  std::size_t group_size_;
  std::size_t size_;
  float pixels_;
};

template <typename Visitor>
void WithPasses(const NormImage& image, const Visitor& visit) {
  if (image.is_bf16) {
    image.silu ? visit(NormPasses<Bf16, true>(image)) : visit(NormPasses<Bf16, false>(image));
  } else {
    image.silu ? visit(NormPasses<float, true>(image)) : visit(NormPasses<float, false>(image));
  }
}

}  // namespace

DSLAUNCH_FOR_EACH_CPU void NormForward(const NormImage& image, const float* shift, void* output) {
  WithPasses(image, [&](const auto& passes) { passes.Forward(shift, output); });
}

DSLAUNCH_FOR_EACH_CPU void NormBackward(const NormImage& image, const void* output_gradient,
                                        const NormGradients& gradients) {
  WithPasses(image, [&](const auto& passes) { passes.Backward(output_gradient, gradients); });
}

}  // namespace dslaunch::worker::ddp
