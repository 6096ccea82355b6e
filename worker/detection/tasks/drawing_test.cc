#include "worker/detection/tasks/drawing.h"

#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "worker/detection/tasks/font.h"

namespace dslaunch::worker::detection {
namespace {

Picture Drawn(const coco::Detection& detection, const std::string& name = "cat") {
  Picture picture = Picture::Black(100, 60);
  DrawDetections(picture, {&detection, 1}, std::vector<coco::Category>{{7, name}}, 0.5);
  return picture;
}

TEST(Drawing, ShowsTheMaskTheBoxAndTheLabel) {
  const std::vector<coco::Polygon> outline{{30, 30, 40, 30, 40, 40, 30, 40}};
  const Picture picture =
      Drawn({0, 0.9, coco::Box{20, 20, 40, 30}, coco::Rasterise(outline, 100, 60)});
  const auto red = [&picture](int x, int y) { return int{picture.At(x, y)[0]}; };
  EXPECT_EQ(red(35, 35), 102);  // within the mask
  EXPECT_EQ(red(30, 35), 255);  // its edge
  EXPECT_EQ(red(50, 35), 0);    // within the box alone
  EXPECT_EQ(red(59, 49), 255);  // the box's last pixel
  EXPECT_EQ(red(60, 50), 0);
  EXPECT_EQ(red(20, 10), 255);  // the label
}

TEST(Drawing, LeavesOutLowScores) {
  EXPECT_EQ(Drawn({0, 0.49, coco::Box{20, 20, 40, 30}}), Picture::Black(100, 60));
}

TEST(Drawing, ANameWithoutGlyphsShowsItsId) {
  const coco::Detection vast{0, 0.9, coco::Box{-1e12, -1e12, 1e13, 1e13}};
  EXPECT_EQ(Drawn(vast, "猫"), Drawn(vast, "#7"));
  EXPECT_NE(Drawn(vast, "#8"), Drawn(vast, "#7"));
}

TEST(Font, EveryCharacterLooksDifferent) {
  std::set<std::string> glyphs;
  for (char character = ' '; HasGlyph(character); ++character) {
    std::string glyph;
    for (int i = 0; i < kGlyphWidth * kGlyphHeight; ++i) {
      glyph += IsInked(character, i % kGlyphWidth, i / kGlyphWidth) ? '#' : '.';
    }
    glyphs.insert(glyph);
  }
  EXPECT_EQ(glyphs.size(), 95);
}

}  // namespace
}  // namespace dslaunch::worker::detection
