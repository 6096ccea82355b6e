#include "worker/data/demo_set.h"

#include <algorithm>
#include <cstdlib>
#include <random>

namespace dslaunch::worker {
namespace {

constexpr std::size_t kTrainImages = 3200;
constexpr std::size_t kTestImages = 1000;

/// Whether a point, measured from the centre and within `r` of it on both axes, is inked.
struct Shape {
  std::string_view name;
  bool (*covers)(int x, int y, int r);
};

constexpr bool InCircle(int x, int y, int r) { return (x * x) + (y * y) <= r * r; }
constexpr bool InStripe(int at, int r) { return (at + r) % 6 < 3; }

constexpr std::array<Shape, ImageSet::kClasses> kShapes{{
    {"disc", [](int x, int y, int r) { return InCircle(x, y, r); }},
    {"ring", [](int x, int y, int r) { return InCircle(x, y, r) && !InCircle(x, y, r - 3); }},
    {"box", [](int, int, int) { return true; }},
    {"frame", [](int x, int y, int r) { return std::max(std::abs(x), std::abs(y)) > r - 3; }},
    {"plus", [](int x, int y, int) { return std::min(std::abs(x), std::abs(y)) < 2; }},
    {"cross", [](int x, int y, int) { return std::abs(std::abs(x) - std::abs(y)) < 2; }},
    {"rungs", [](int, int y, int r) { return InStripe(y, r); }},
    {"posts", [](int x, int, int r) { return InStripe(x, r); }},
    {"dots", [](int x, int y, int r) { return InStripe(x, r) && InStripe(y, r); }},
    {"wedge", [](int x, int y, int r) { return 2 * std::abs(x) <= y + r; }},
}};

// Integers and a fixed generator only: the standard distributions differ between libraries.
void AppendPicture(std::uint8_t label, std::mt19937& random, std::vector<std::uint8_t>& records) {
  const auto between = [&random](int low, int high) {
    return low + static_cast<int>(random() % static_cast<unsigned>(high - low + 1));
  };
  constexpr int kSide = ImageSet::kSide;
  const int r = between(7, 11);
  const int centre_x = between(12, 19);
  const int centre_y = between(12, 19);

  records.push_back(label);
  for (std::size_t channel = 0; channel < ImageSet::kChannels; ++channel) {
    const int paper = between(30, 110);
    const int ink = between(130, 225);
    for (int y = -centre_y; y < kSide - centre_y; ++y) {
      for (int x = -centre_x; x < kSide - centre_x; ++x) {
        const bool inked = std::abs(x) <= r && std::abs(y) <= r && kShapes[label].covers(x, y, r);
        records.push_back(static_cast<std::uint8_t>((inked ? ink : paper) + between(-30, 30)));
      }
    }
  }
}

ImageSet MakePictures(std::size_t count, std::uint32_t seed) {
  std::mt19937 random(seed);
  auto records = std::make_shared<std::vector<std::uint8_t>>();
  records->reserve(count * ImageSet::kRecordSize);
  for (std::size_t i = 0; i < count; ++i) {
    AppendPicture(static_cast<std::uint8_t>(i % kShapes.size()), random, *records);
  }
  ImageSet images;
  images.Append(*records, records);
  return images;
}

}  // namespace

DataSet MakeDemoSet() {
  DataSet set{.train = MakePictures(kTrainImages, 1),
              .test = MakePictures(kTestImages, 2),
              .is_demo = true,
              .identity = "the demo set"};
  std::ranges::transform(kShapes, set.class_names.begin(), &Shape::name);
  return set;
}

}  // namespace dslaunch::worker
