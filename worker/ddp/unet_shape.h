#pragma once

#include <cstdint>

namespace dslaunch::worker::ddp {

/// The UNet always has four levels, of sides 32 to 4 and widths 1, 2, 2 and 2 times `channels`.
struct UNetShape {
  std::int64_t channels = 128;  ///< A multiple of 32.
  std::int64_t blocks_per_level = 2;
  std::int64_t attention_side = 16;
};

inline constexpr UNetShape kFullShape;
inline constexpr UNetShape kSmallShape{.channels = 32, .blocks_per_level = 1, .attention_side = 8};

/// A net of this width has 2.3 billion parameters.
inline constexpr std::int64_t kMaxChannels = 1024;

}  // namespace dslaunch::worker::ddp
