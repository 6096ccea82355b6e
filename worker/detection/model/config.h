#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace dslaunch::worker::detection {

struct BackboneConfig {
  enum class Variant : std::uint8_t {
    kScratch,      ///< No weights: GroupNorm, and every layer trains.
    kTorchvision,  ///< RGB input, stride on the 3x3. timm's ResNets are the same.
    kCaffe2,       ///< BGR input, stride on the first 1x1.
  };

  Variant variant = Variant::kScratch;
  bool bottleneck = true;
  std::array<std::int64_t, 4> depths{3, 4, 6, 3};  ///< Blocks in each stage.
  std::int64_t width = 64;                         ///< Channels of the stem.

  /// As in "ResNet-50".
  [[nodiscard]] std::string Name() const;
};

/// The defaults are those of MLPerf's Mask R-CNN R-50-FPN.
struct ModelConfig {
  static constexpr std::int64_t kSmallestSize = 32;
  static constexpr std::int64_t kLargestSize = 8192;

  BackboneConfig backbone;
  std::int64_t classes = 80;  ///< Without the background, which is label 0.
  bool masks = true;          ///< False leaves the mask head out.

  /// An image's short side is scaled to `min_size`, unless the long one would pass `max_size`.
  std::int64_t min_size = 800;
  std::int64_t max_size = 1333;

  std::int64_t channels = 256;     ///< Of the pyramid, the RPN and the mask head.
  std::int64_t box_hidden = 1024;  ///< Of the box head.
  std::int64_t anchor_scale = 8;   ///< An anchor's side, in strides of its level.

  /// Whether anchors that leave the image train too.
  bool border_anchors = false;

  std::int64_t anchor_samples = 256;    ///< For each image; up to half are positive.
  std::int64_t region_samples = 512;    ///< For each image; up to a quarter are positive.
  std::int64_t mask_samples = 128;      ///< The most of those positives that train the masks.
  std::int64_t train_proposals = 2000;  ///< For each image and level, before NMS.
  std::int64_t test_proposals = 1000;   ///< The same, and for each image after NMS.

  [[nodiscard]] std::string Describe() const;

  /// With one size given, the other keeps its proportion to it.
  void SetSizes(std::optional<std::int64_t> shortest, std::optional<std::int64_t> longest);

  /// A narrow ResNet-18 with light heads, on small images.
  [[nodiscard]] static ModelConfig Small();

  /// The proposals that training keeps over a rank's whole batch.
  [[nodiscard]] static std::int64_t Candidates(std::int64_t images);
};

}  // namespace dslaunch::worker::detection
