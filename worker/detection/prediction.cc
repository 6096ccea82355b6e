#include "worker/detection/prediction.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/keep_earlier.h"
#include "worker/base/system.h"
#include "worker/detection/scoring.h"
#include "worker/detection/tasks/drawing.h"
#include "worker/distributed/gather_texts.h"

namespace dslaunch::worker::detection {
namespace {

std::string BareName(const coco::Image& image) {
  return std::filesystem::path(image.file_name).filename().string();
}

bool BareNamesRepeat(const coco::Dataset& set) {
  std::set<std::string> names;
  for (const coco::Image& image : set.images) names.insert(BareName(image));
  return names.size() < set.images.size();
}

void RefuseToDisturbInput(const coco::Dataset& set, const std::filesystem::path& pictures) {
  for (const coco::Image& image : set.images) {
    const std::filesystem::path source = set.folder / image.file_name;
    std::error_code absent;
    if (!std::filesystem::equivalent(source, pictures / BareName(image), absent)) continue;
    throw UsageError(
        fmt::format("predict would draw over {}; choose another --output-dir", source.string()));
  }
}

/// Without predictions.json, or with the input in it, the folder of pictures may be the user's own.
/// It then stays, and any picture in the way is kept by itself.
void KeepEarlierPredictions(const coco::Dataset& set, const std::filesystem::path& folder) {
  if (!exists(folder / "predictions.json")) return;
  const auto pictures = weakly_canonical(folder / "pictures");
  const bool holds_input = std::ranges::any_of(set.images, [&](const coco::Image& image) {
    const auto source = weakly_canonical(set.folder / image.file_name);
    return std::ranges::mismatch(pictures, source).in1 == pictures.end();
  });
  if (holds_input) return;
  std::vector earlier{folder / "predictions.json", folder / "pictures"};
  std::error_code absent;
  if (!equivalent(set.file, folder / "images.json", absent)) {
    earlier.push_back(folder / "images.json");
  }
  KeepEarlier(earlier);
}

}  // namespace

void DrawPredictions(Job& job, Group& group, const Detector& detector, coco::Dataset set,
                     const std::filesystem::path& folder, double min_score) {
  const std::filesystem::path pictures = folder / "pictures";
  job.Together([&] { RefuseToDisturbInput(set, pictures); });
  job.Together([&] {
    if (job.Rank() == 0) KeepEarlierPredictions(set, folder);
  });
  job.Together([&] { MakeWritableFolder(pictures); });

  const bool needs_ids = BareNamesRepeat(set);
  at::Tensor sizes = at::zeros({std::ssize(set.images), 2}, at::kInt);
  std::string entries;
  Painter painter;
  detector.DetectAll(job, set, [&](std::size_t i, Picture& picture, auto detections) {
    const coco::Image& image = set.images[i];
    sizes[static_cast<std::int64_t>(i)] = at::tensor({picture.width, picture.height}, at::kInt);
    entries += coco::FormatResults(image, set.categories, detections);
    painter.Draw(picture, detections, set.categories, min_score);
    const std::string prefix = needs_ids ? fmt::format("{}-", image.id) : "";
    WritePicture(pictures / (prefix + BareName(image)), picture);
  });
  SaveResults(job, group, entries, folder / "predictions.json");
  // Each rank has met other names, and its node may have other fonts.
  std::vector<std::string> advice = GatherTexts(group, painter.FontAdvice());
  std::erase(advice, "");
  if (!advice.empty()) job.Notice(advice.front());

  if (set.file.empty()) {
    sizes = sizes.to(group.Device());
    group.Sum(sizes);
    sizes = sizes.cpu();
    for (std::int64_t i = 0; coco::Image& image : set.images) {
      image.width = sizes[i][0].item<int>();
      image.height = sizes[i++][1].item<int>();
    }
    job.Together([&] {
      if (job.Rank() != 0) return;
      coco::WriteAnnotations(folder / "images.json", set, "The ids of predictions.json");
    });
  }
  job.Print(fmt::format("Saved predictions.json and pictures/ ({}) in {}", set.images.size(),
                        folder.string()));
}

}  // namespace dslaunch::worker::detection
