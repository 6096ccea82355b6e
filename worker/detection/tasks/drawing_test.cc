#include "worker/detection/tasks/drawing.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

namespace dslaunch::worker::detection {
namespace {

Picture Drawn(Painter& painter, const coco::Detection& detection, const std::string& name) {
  Picture picture = Picture::Black(100, 60);
  painter.Draw(picture, {&detection, 1}, std::vector<coco::Category>{{7, name}}, 0.5);
  return picture;
}

Picture Drawn(const coco::Detection& detection, const std::string& name = "cat") {
  Painter painter({OwnFontFolder()});
  return Drawn(painter, detection, name);
}

coco::Detection Vast() { return {0, 0.9, coco::Box{-1e12, -1e12, 1e13, 1e13}}; }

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

TEST(Drawing, ANameWithoutAFontShowsItsIdAndTellsWhatToInstall) {
  Painter painter({OwnFontFolder()});
  EXPECT_NE(Drawn(painter, Vast(), "кошка"), Drawn(painter, Vast(), "#7"));
  EXPECT_EQ(painter.FontAdvice(), "");
  EXPECT_EQ(Drawn(painter, Vast(), "猫"), Drawn(painter, Vast(), "#7"));
  EXPECT_THAT(painter.FontAdvice(), testing::ContainsRegex("猫.*#7.*fonts-noto-cjk"));
}

TEST(Drawing, WithoutAnyFontItStillShowsTheBox) {
  Painter painter(std::vector<std::filesystem::path>{"absent"});
  const Picture picture = Drawn(painter, {0, 0.9, coco::Box{20, 20, 40, 30}}, "cat");
  EXPECT_EQ(picture.At(59, 49)[0], 255);
  EXPECT_EQ(picture.At(20, 10)[0], 0);
  EXPECT_THAT(painter.FontAdvice(), testing::ContainsRegex("no labels.*fonts-dejavu-core"));
}

TEST(Drawing, OddNamesAreHarmless) {
  EXPECT_EQ(Drawn(Vast(), std::string(1'000'000, 'W')), Drawn(Vast(), std::string(40, 'W')));
  EXPECT_EQ(Drawn(Vast(), "caf\xe9\n"), Drawn(Vast(), "caf\ufffd "));
  EXPECT_NE(Drawn(Vast(), "caf\xe9\n"), Drawn(Vast(), "#7"));
}

}  // namespace
}  // namespace dslaunch::worker::detection
