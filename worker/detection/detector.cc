#include "worker/detection/detector.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "worker/base/console.h"
#include "worker/detection/loader.h"
#include "worker/detection/prefetcher.h"

namespace dslaunch::worker::detection {
namespace {

struct Decoded {
  Picture original;
  Sample scaled;
};

std::vector<coco::Detection> Detect(MaskRcnn& model, const Decoded& input) {
  const Findings findings = model.Detect(input.scaled);
  const Extent size{.height = input.original.height, .width = input.original.width};
  const double x = input.original.width / static_cast<double>(input.scaled.Size().width);
  const double y = input.original.height / static_cast<double>(input.scaled.Size().height);
  const at::Tensor boxes = ClipBoxes(findings.boxes * at::tensor({x, y, x, y}, at::kFloat), size);

  std::vector<coco::Detection> detections;
  for (std::int64_t i = 0; i < boxes.size(0); ++i) {
    const auto box = boxes.accessor<float, 2>()[i];
    coco::Detection& detection = detections.emplace_back();
    detection.category = findings.labels[i].item<int>() - 1;
    detection.score = findings.scores[i].item<double>();
    detection.box = {.x = box[0],
                     .y = box[1],
                     .width = std::max(box[2] - box[0] + 1, 0.0F),
                     .height = std::max(box[3] - box[1] + 1, 0.0F)};
    if (findings.masks.defined()) detection.mask = PasteMask(findings.masks[i], boxes[i], size);
  }
  return detections;
}

}  // namespace

void Detector::DetectAll(Job& job, const coco::Dataset& set, const Visitor& visit) const {
  const auto rank = static_cast<std::size_t>(job.Rank());
  const auto ranks = static_cast<std::size_t>(job.WorldSize());
  const std::size_t count = (set.images.size() + ranks - 1 - rank) / ranks;
  const auto image_of = [&](std::size_t turn) { return rank + (turn * ranks); };

  job.Together([&] {
    Prefetcher<Decoded> pictures(0, count, [&](std::size_t turn) {
      const coco::Image& image = set.images[image_of(turn)];
      Picture picture =
          image.width == 0 ? ReadPicture(set.folder / image.file_name) : set.ReadPicture(image);
      Sample scaled{.pixels = ScalePicture(picture, model->Config())};
      return Decoded{std::move(picture), std::move(scaled)};
    });
    ProgressBar bar(job.DrawsProgress());
    Throttle throttle;
    for (std::size_t turn = 0; turn < count; ++turn) {
      Decoded input = pictures.Next();
      visit(image_of(turn), input.original, Detect(*model, input));
      if (!throttle.Due()) continue;
      const double done = static_cast<double>(turn + 1) / static_cast<double>(count);
      job.ReportProgress(steps, {{"detected", done}});
      bar.Draw("detecting", done, fmt::format("of {} images", set.images.size()));
    }
  });
}

coco::Mask PasteMask(const at::Tensor& probabilities, const at::Tensor& box, Extent picture) {
  // A border of zeros lets the mask fade out, where resizing would repeat its edge.
  const at::Tensor bordered = at::constant_pad_nd(probabilities, {1, 1, 1, 1});
  const auto corners = box.accessor<float, 1>();
  const auto grow = [](float low, float high) {
    const float centre = (low + high) / 2;
    const float half = (high - low) / 2 * (kMaskSize + 2) / kMaskSize;
    const int first = static_cast<int>(centre - half);
    return std::pair{first, std::max(static_cast<int>(centre + half) - first + 1, 1)};
  };
  const auto [x, width] = grow(corners[0], corners[2]);
  const auto [y, height] = grow(corners[1], corners[3]);
  const at::Tensor inside = at::upsample_bilinear2d(bordered.unsqueeze(0).unsqueeze(0),
                                                    {height, width}, /*align_corners=*/false)
                                .gt(0.5)
                                .view(at::kByte)
                                .contiguous();
  const std::span pixels(inside.const_data_ptr<std::uint8_t>(),
                         static_cast<std::size_t>(inside.numel()));
  return coco::MaskFromPatch({.x = x, .y = y, .width = width, .height = height, .pixels = pixels},
                             static_cast<int>(picture.width), static_cast<int>(picture.height));
}

}  // namespace dslaunch::worker::detection
