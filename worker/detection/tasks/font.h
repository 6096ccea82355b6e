#pragma once

namespace dslaunch::worker::detection {

// A small bitmap font for printable ASCII, so that labels need no font file.

inline constexpr int kGlyphWidth = 6;   ///< With a blank column on the right.
inline constexpr int kGlyphHeight = 9;  ///< With two rows below the baseline.

[[nodiscard]] constexpr bool HasGlyph(char character) {
  return character >= ' ' && character <= '~';
}

/// `character` must have a glyph.
[[nodiscard]] bool IsInked(char character, int x, int y);

}  // namespace dslaunch::worker::detection
