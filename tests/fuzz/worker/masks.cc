// The input is read as COCO's text form of runs, and as a polygon's numbers.

#include <charconv>
#include <numeric>
#include <stdexcept>

#include "tests/fuzz/target.h"
#include "worker/detection/coco/mask.h"

namespace dslaunch::fuzz {
namespace {

namespace coco = worker::coco;

std::int64_t PixelCount(const std::vector<std::uint32_t>& runs) {
  return std::accumulate(runs.begin(), runs.end(), std::int64_t{0});
}

/// Compares what is computed from the runs with what the pixels say.
void CheckMask(const coco::Mask& mask) {
  Require(PixelCount(mask.runs) == std::int64_t{mask.width} * mask.height, "runs cover the mask");
  const std::vector<std::uint8_t> pixels = mask.Pixels();
  const std::int64_t area = std::ranges::count(pixels, 1);
  Require(mask.Area() == area && SharedArea(mask, mask) == area, "the area counts the pixels");

  const coco::Patch whole{0, 0, mask.width, mask.height, pixels};
  const coco::Mask again = MaskFromPatch(whole, mask.width, mask.height);
  Require(again.Bounds() == mask.Bounds() && SharedArea(again, mask) == area,
          "a mask survives being made from its pixels");
}

void CheckRuns(std::string_view text) {
  std::vector<std::uint32_t> runs;
  try {
    runs = coco::ExpandRuns(text);
  } catch (const std::invalid_argument&) {
    return;
  }
  const std::string compressed = coco::CompressRuns(runs);
  Require(compressed.size() <= text.size() && coco::ExpandRuns(compressed) == runs,
          "runs survive their text form, which is the shortest");
  const std::int64_t pixels = PixelCount(runs);
  if (pixels == 0 || pixels > 1000) return;
  const auto height = static_cast<int>(std::gcd(pixels, 12));
  CheckMask({static_cast<int>(pixels) / height, height, runs});
}

void CheckPolygon(std::string_view text) {
  constexpr int kWidth = 13;
  constexpr int kHeight = 7;
  coco::Polygon polygon;
  while (!text.empty()) {
    const std::string_view word = TakeUntil(text, ',');
    double number = 0;
    std::from_chars(std::to_address(word.begin()), std::to_address(word.end()), number);
    polygon.push_back(number);
  }
  polygon.resize(polygon.size() / 2 * 2);
  if (polygon.size() < 6) return;

  coco::Polygon backwards;
  for (std::size_t i = polygon.size(); i > 0; i -= 2) {
    backwards.insert(backwards.end(), {polygon[i - 2], polygon[i - 1]});
  }
  const coco::Mask mask = coco::Rasterise(std::span(&polygon, 1), kWidth, kHeight);
  CheckMask(mask);
  Require(coco::Rasterise(std::vector{backwards, polygon}, kWidth, kHeight) == mask,
          "a polygon that is drawn again, backwards, adds no pixel");
}

void FuzzMasks(std::string_view input) {
  CheckRuns(input);
  CheckPolygon(input);
}

const bool kMasks = Register("masks", FuzzMasks);

}  // namespace
}  // namespace dslaunch::fuzz
