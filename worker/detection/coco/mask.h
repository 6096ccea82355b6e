#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace dslaunch::worker::coco {

/// In pixels, as COCO stores it: the right edge is x + width.
struct Box {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;

  [[nodiscard]] double Area() const { return width * height; }
  bool operator==(const Box&) const = default;
};

/// A set of a picture's pixels: the lengths of runs down the columns, from left to right. The runs
/// are outside and inside by turns, outside first, and add up to width x height.
struct Mask {
  int width = 0;
  int height = 0;
  std::vector<std::uint32_t> runs;

  [[nodiscard]] std::int64_t Area() const;
  /// The tightest box; all zeros for an empty mask.
  [[nodiscard]] Box Bounds() const;
  /// A height x width array of 0 and 1.
  [[nodiscard]] std::vector<std::uint8_t> Pixels() const;

  bool operator==(const Mask&) const = default;
};

/// Corners as x, y, x, y...
using Polygon = std::vector<double>;

/// An object's outline: unknown, a union of polygons, or pixels.
using Segmentation = std::variant<std::monostate, std::vector<Polygon>, Mask>;

/// Sets exactly the pixels that pycocotools does.
[[nodiscard]] Mask Rasterise(std::span<const Polygon> polygons, int width, int height);

/// A rectangle of pixels in a picture, which may reach past the picture's edges.
struct Patch {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
  std::span<const std::uint8_t> pixels;  ///< Row by row; anything but 0 is inside.
};

/// The mask of a `width` x `height` picture that is empty outside the patch.
[[nodiscard]] Mask MaskFromPatch(const Patch& patch, int width, int height);

/// How many pixels two masks of one size share.
[[nodiscard]] std::int64_t SharedArea(const Mask& a, const Mask& b);

/// COCO's text form of the runs.
[[nodiscard]] std::string CompressRuns(std::span<const std::uint32_t> runs);
/// Throws std::invalid_argument if `text` is no such form.
[[nodiscard]] std::vector<std::uint32_t> ExpandRuns(std::string_view text);

}  // namespace dslaunch::worker::coco
