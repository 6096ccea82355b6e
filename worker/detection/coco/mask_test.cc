#include "worker/detection/coco/mask.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>
#include <stdexcept>

// The pixels of polygons are compared with pycocotools', in
// tests/workers/detection/coco/test_masks.py.

namespace dslaunch::worker::coco {
namespace {

std::vector<std::uint8_t> AnyPixels() {
  return *rc::gen::container<std::vector<std::uint8_t>>(35, rc::gen::element<std::uint8_t>(0, 1));
}

Mask SevenByFive(const std::vector<std::uint8_t>& pixels) {
  return MaskFromPatch({0, 0, 7, 5, pixels}, 7, 5);
}

RC_GTEST_PROP(Mask, KeepsItsPixels, ()) {
  const auto pixels = AnyPixels();
  const Mask mask = SevenByFive(pixels);
  RC_ASSERT(mask.Pixels() == pixels);
  RC_ASSERT(std::accumulate(mask.runs.begin(), mask.runs.end(), 0U) == 35U);
  RC_ASSERT(mask.Area() == std::accumulate(pixels.begin(), pixels.end(), 0));
}

RC_GTEST_PROP(Mask, SharedAreaCountsThePixelsOfBoth, ()) {
  const auto a = AnyPixels();
  const auto b = AnyPixels();
  RC_ASSERT(SharedArea(SevenByFive(a), SevenByFive(b)) ==
            std::inner_product(a.begin(), a.end(), b.begin(), 0));
}

TEST(Mask, APatchIsCutAtThePicturesEdges) {
  const std::vector<std::uint8_t> full(12, 255);
  EXPECT_EQ(MaskFromPatch({-2, 3, 4, 3, full}, 7, 5).Bounds(), (Box{0, 3, 2, 2}));
  EXPECT_EQ(MaskFromPatch({5, -1, 4, 3, full}, 7, 5).Bounds(), (Box{5, 0, 2, 2}));
  EXPECT_EQ(MaskFromPatch({9, 0, 4, 3, full}, 7, 5), (Mask{7, 5, {35}}));
}

TEST(Mask, APolygonMayReachAnyDistance) {
  const std::vector<Polygon> vast{{-1e300, -1e300, 1e300, -1e300, 0, 1e300}};
  EXPECT_EQ(Rasterise(vast, 7, 5).Area(), 35);
}

RC_GTEST_PROP(Runs, SurviveTheirTextForm, (const std::vector<std::uint32_t>& runs)) {
  RC_ASSERT(ExpandRuns(CompressRuns(runs)) == runs);
}

TEST(Runs, MalformedTextIsRefused) {
  EXPECT_THROW((void)ExpandRuns("b'52'"), std::invalid_argument);
  EXPECT_THROW((void)ExpandRuns("5o"), std::invalid_argument);
  EXPECT_THROW((void)ExpandRuns("O"), std::invalid_argument);
  EXPECT_THROW((void)ExpandRuns(std::string(20, 'o') + '0'), std::invalid_argument);
}

}  // namespace
}  // namespace dslaunch::worker::coco
