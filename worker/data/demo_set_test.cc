#include "worker/data/demo_set.h"

#include <gmock/gmock.h>

#include <set>

namespace dslaunch::worker {
namespace {

using Pixels = std::array<float, ImageSet::kValues>;

Pixels PictureOf(const ImageSet& images, std::size_t image) {
  Pixels picture{};
  images.CopyScaled(image, picture);
  return picture;
}

TEST(DemoSet, NoTestImageIsATrainingImage) {
  const DataSet set = MakeDemoSet();
  std::set<Pixels> pictures;
  for (const ImageSet* images : {&set.train, &set.test}) {
    for (std::size_t i = 0; i < images->Size(); ++i) pictures.insert(PictureOf(*images, i));
  }
  EXPECT_EQ(pictures.size(), 4200U);
}

TEST(ImageSet, ScalesBytesToPlusOrMinusOne) {
  std::vector<std::uint8_t> records(2 * ImageSet::kRecordSize, 0);
  records[ImageSet::kRecordSize] = 7;
  records.back() = 255;
  ImageSet images;
  images.Append(records, nullptr);

  ASSERT_EQ(images.Size(), 2U);
  EXPECT_EQ(images.Label(1), 7);
  EXPECT_EQ(PictureOf(images, 1).front(), -1);
  EXPECT_EQ(PictureOf(images, 1).back(), 1);
}

}  // namespace
}  // namespace dslaunch::worker
