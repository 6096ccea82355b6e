#include "worker/data/picture.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cstdlib>

#include "worker/base/errors.h"
#include "worker/data/picture_orientation.h"

// Other programs' files are compared with Pillow's reading, in
// tests/workers/detection/coco/test_pictures.py.

namespace dslaunch::worker {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Picture Gradient(int width, int height) {
  Picture picture = Picture::Black(width, height);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      picture.At(x, y)[0] = static_cast<std::uint8_t>(4 * x);
      picture.At(x, y)[2] = static_cast<std::uint8_t>(4 * y);
    }
  }
  return picture;
}

Picture Decoded(const std::string& bytes) {
  return DecodePicture({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()},
                       "a.jpg");
}

auto RefusedWith(const std::string& words) { return ThrowsMessage<Failure>(HasSubstr(words)); }

TEST(Picture, PngKeepsEveryPixelWhateverTheFileIsCalled) {
  EXPECT_EQ(Decoded(EncodePng(Gradient(7, 5))), Gradient(7, 5));
}

TEST(Picture, JpegKeepsPixelsNearly) {
  const Picture original = Gradient(33, 17);
  const Picture decoded = Decoded(EncodeJpeg(original));
  ASSERT_EQ(decoded.width, 33);
  ASSERT_EQ(decoded.height, 17);
  for (std::size_t i = 0; i < original.rgb.size(); ++i) {
    ASSERT_LE(std::abs(original.rgb[i] - decoded.rgb[i]), 6) << i;
  }
}

TEST(Picture, TruncatedFilesAreNamed) {
  const std::string jpeg = EncodeJpeg(Gradient(60, 60));
  const std::string png = EncodePng(Gradient(60, 60));
  EXPECT_THAT([&] { Decoded(jpeg.substr(0, jpeg.size() - 50)); },
              RefusedWith("a.jpg is a damaged"));
  EXPECT_THAT([&] { Decoded(png.substr(0, png.size() - 50)); }, RefusedWith("a.jpg is a damaged"));
}

TEST(Picture, StrayBytesBetweenJpegSegmentsAreForgiven) {
  const std::string jpeg = EncodeJpeg(Gradient(9, 9));
  EXPECT_EQ(Decoded(std::string(jpeg).insert(jpeg.find("\xff\xdb"), "ab")), Decoded(jpeg));
}

TEST(Picture, OtherFilesAreNamed) {
  EXPECT_THAT([] { Decoded(""); }, RefusedWith("a.jpg is empty"));
  EXPECT_THAT([] { Decoded("<html>"); }, RefusedWith("a.jpg is neither JPEG nor PNG"));
  EXPECT_THAT([] { Decoded("version https://git-lfs"); }, RefusedWith("git lfs pull"));
  EXPECT_THAT([] { (void)ReadPicture("absent.png"); }, RefusedWith("cannot open absent.png"));
}

TEST(Picture, HugeSizeIsRefusedFromTheHeader) {
  std::string jpeg = EncodeJpeg(Gradient(9, 9));
  jpeg.replace(jpeg.find("\xff\xc0") + 5, 4, "\xf0\x01\xf0\x01");
  EXPECT_THAT([&] { Decoded(jpeg); }, RefusedWith("61441x61441 pixels, over the limit"));
}

RC_GTEST_PROP(Picture, DamagedBytesGiveAWholePictureOrAFailure, (bool png, char value)) {
  std::string bytes = png ? EncodePng(Gradient(9, 9)) : EncodeJpeg(Gradient(9, 9));
  bytes[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()))] = value;
  try {
    const Picture picture = Decoded(bytes);
    RC_ASSERT(std::ssize(picture.rgb) == std::ptrdiff_t{3} * picture.width * picture.height);
  } catch (const Failure& failure) {
    RC_ASSERT(std::string(failure.what()).starts_with("a.jpg "));
  }
}

std::string JpegSegment(char marker, const std::string& content) {
  const std::size_t length = content.size() + 2;
  return std::string{'\xff', marker, static_cast<char>(length >> 8), static_cast<char>(length)} +
         content;
}

std::string ExifSegment(char orientation) {
  const std::string start("Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0", 25);
  return JpegSegment('\xe1', start + orientation + std::string(6, '\0'));
}

std::string JpegWith(const std::string& segments) {
  return EncodeJpeg(Gradient(9, 9)).insert(2, segments);
}

TEST(ExifOrientation, IsFoundBehindOtherSegments) {
  const std::string filler(60'000, ' ');
  const std::string xmp = std::string("http://ns.adobe.com/xap/1.0/") + '\0' + filler;
  for (const std::string& other : {std::string(), JpegSegment('\xfe', "a comment"),
                                   JpegSegment('\xe1', xmp), JpegSegment('\xec', filler)}) {
    EXPECT_EQ(ExifOrientation(JpegWith(other + other + ExifSegment(6))), 6) << other.substr(0, 20);
  }
}

TEST(ExifOrientation, IsUprightIfAbsentOrOutOfRange) {
  for (const std::string& segment : {std::string(), ExifSegment(0), ExifSegment(9)}) {
    EXPECT_EQ(ExifOrientation(JpegWith(segment)), 1);
  }
}

RC_GTEST_PROP(ExifOrientation, IsValidForDamagedTags, (const std::string& damage)) {
  std::string segment = ExifSegment(6);
  const auto at = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, segment.size()));
  segment.replace(at, damage.size(), damage);
  for (const std::string& jpeg : {JpegWith(segment), "\xff\xd8" + segment.substr(0, at)}) {
    const int orientation = ExifOrientation(jpeg);
    RC_ASSERT(orientation >= 1 && orientation <= 8);
  }
}

}  // namespace
}  // namespace dslaunch::worker
