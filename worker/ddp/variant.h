#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace dslaunch::worker::ddp {

/// How noise is paired with images, and the path between them.
enum class Variant : std::uint8_t { kOptimalTransport, kIndependent, kTarget, kTrigonometric };

/// The values of --model, in the order of Variant.
inline constexpr std::array<std::string_view, 4> kVariantNames = {"otcfm", "icfm", "fm", "si"};

/// `name` is one of kVariantNames.
[[nodiscard]] constexpr Variant VariantNamed(std::string_view name) {
  return static_cast<Variant>(std::ranges::find(kVariantNames, name) - kVariantNames.begin());
}

}  // namespace dslaunch::worker::ddp
