#include "worker/detection/coco/demo_set.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "worker/base/system.h"

namespace dslaunch::worker::coco {
namespace {

/// Its name changes when the set does.
constexpr const char* kDemoMarker = ".generated-shapes-1";

using Tint = std::array<int, 3>;

struct ShapeKind {
  const char* name;
  Tint tint;
};

constexpr std::array<ShapeKind, 3> kShapeKinds{
    {{"disc", {215, 70, 60}}, {"square", {70, 200, 90}}, {"triangle", {80, 120, 225}}}};

Polygon OutlineOfShape(int category, const Box& box) {
  const double right = box.x + box.width;
  const double bottom = box.y + box.height;
  const double radius = box.width / 2;
  if (category == 1) return {box.x, box.y, right, box.y, right, bottom, box.x, bottom};
  if (category == 2) return {box.x + radius, box.y, right, bottom, box.x, bottom};
  constexpr int kCorners = 24;
  const auto rounded = [](double value) { return std::round(value * 100) / 100; };
  Polygon disc;
  for (int i = 0; i < kCorners; ++i) {
    const double angle = 2 * std::numbers::pi * i / kCorners;
    disc.push_back(rounded(box.x + (radius * (1 + std::cos(angle)))));
    disc.push_back(rounded(box.y + (radius * (1 + std::sin(angle)))));
  }
  return disc;
}

bool AreApart(const Box& a, const Box& b) {
  return a.x > b.x + b.width || b.x > a.x + a.width || a.y > b.y + b.height || b.y > a.y + a.height;
}

class ShapePainter {
 public:
  /// Adds shapes to `image`, and returns its picture.
  Picture Compose(Image& image) {
    Picture picture = Picture::Black(kDemoWidth, kDemoHeight);
    const int grey = Between(30, 90);
    Paint(picture, {grey, grey, grey}, std::vector<std::uint8_t>(picture.rgb.size() / 3, 1));
    const int wanted = Between(1, 3);
    for (int attempt = 0; attempt < 20 && std::ssize(image.annotations) < wanted; ++attempt) {
      const int side = Between(24, 56);
      const Box box{1.0 * Between(1, kDemoWidth - side - 1),
                    1.0 * Between(1, kDemoHeight - side - 1), 1.0 * side, 1.0 * side};
      const auto apart = [&box](const Annotation& other) { return AreApart(box, other.box); };
      if (!std::ranges::all_of(image.annotations, apart)) continue;
      const int category = Between(0, kShapeKinds.size() - 1);
      const std::vector<Polygon> outline{OutlineOfShape(category, box)};
      const Mask mask = Rasterise(outline, kDemoWidth, kDemoHeight);
      Paint(picture, kShapeKinds[static_cast<std::size_t>(category)].tint, mask.Pixels());
      image.annotations.push_back(
          {category, false, box, static_cast<double>(mask.Area()), outline});
    }
    return picture;
  }

 private:
  /// The standard distributions differ between libraries.
  int Between(int low, int high) {
    return low + static_cast<int>(random_() % static_cast<unsigned>(high - low + 1));
  }

  void Paint(Picture& picture, Tint tint, const std::vector<std::uint8_t>& where) {
    for (int& channel : tint) channel += Between(-20, 20);
    for (std::size_t pixel = 0; pixel < where.size(); ++pixel) {
      if (!where[pixel]) continue;
      const int noise = Between(-8, 8);
      for (std::size_t c = 0; c < 3; ++c) {
        picture.rgb[(3 * pixel) + c] = static_cast<std::uint8_t>(tint[c] + noise);
      }
    }
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): the set is always the same
};

void WriteDemoSplit(const SplitFiles& files, int first_id, int count, ShapePainter& painter) {
  MakeWritableFolder(files.images);
  MakeWritableFolder(files.annotations.parent_path());
  Dataset set;
  for (const ShapeKind& kind : kShapeKinds) {
    set.categories.push_back({std::ssize(set.categories) + 1, kind.name});
  }
  for (int id = first_id; id < first_id + count; ++id) {
    Image image{id, fmt::format("{:04}.jpg", id), kDemoWidth, kDemoHeight};
    File(files.images / image.file_name, O_WRONLY | O_CREAT | O_TRUNC)
        .Write(EncodeJpeg(painter.Compose(image)));
    set.images.push_back(std::move(image));
  }
  WriteAnnotations(files.annotations, set, "Demo data: generated shapes, not COCO");
}

}  // namespace

Layout ProvideDemoSet(const std::filesystem::path& folder) {
  Layout layout{SplitFiles{folder / "annotations/instances_train.json", folder / "train"},
                SplitFiles{folder / "annotations/instances_val.json", folder / "val"}};
  MakeWritableFolder(folder);
  const FileLock lock(folder / ".lock", [] {});
  if (!std::filesystem::exists(folder / kDemoMarker)) {
    ShapePainter painter;
    WriteDemoSplit(*layout.train, 1, 256, painter);
    WriteDemoSplit(*layout.validation, 257, 32, painter);
    WriteAtomically(folder / kDemoMarker, "");
  }
  return layout;
}

}  // namespace dslaunch::worker::coco
