// Shows tests/workers/detection/coco what this library computes, to be compared with pycocotools
// and Pillow:
//
//   coco_probe masks ANNOTATIONS             a line of JSON for each outline, image by image
//   coco_probe targets ANNOTATIONS           reads views and proposals; prints 28x28 targets
//   coco_probe score ANNOTATIONS RESULTS N   evaluates in N parts, and merges them
//   coco_probe picture FILE PNG              decodes one and writes the other

#include <fmt/ranges.h>

#include <iostream>
#include <string>
#include <vector>

#include "worker/detection/coco/evaluation.h"
#include "worker/detection/coco/json_text.h"
#include "worker/detection/coco/mask_target.h"

namespace dslaunch::worker::coco {
namespace {

void PrintMasks(const Dataset& set) {
  for (const Image& image : set.images) {
    for (const Annotation& object : image.annotations) {
      const auto* polygons = std::get_if<std::vector<Polygon>>(&object.segmentation);
      const Mask mask = polygons ? Rasterise(*polygons, image.width, image.height)
                                 : std::get<Mask>(object.segmentation);
      fmt::println(R"({{"mask": {}, "area": {}, "bounds": {}}})", ToJson(mask), mask.Area(),
                   ToJson(mask.Bounds()));
    }
  }
}

void PrintTargets(const Dataset& set) {
  constexpr int kSide = 28;
  std::vector<std::uint8_t> target(std::size_t{kSide} * kSide);
  for (const Image& image : set.images) {
    for (const Annotation& object : image.annotations) {
      View view;
      std::array<float, 4> corners{};
      std::cin >> view.scale_x >> view.scale_y >> view.mirrored >> view.width;
      for (float& corner : corners) std::cin >> corner;
      FillMaskTarget(object.segmentation, view, corners, kSide, target);
      fmt::println("{}", target);
    }
  }
}

void PrintScores(const Dataset& truth, const std::string& file, std::size_t parts) {
  const Results results = ReadResults(file, truth);
  Evaluation whole(truth, results.has_masks);
  for (std::size_t part = 0; part < parts; ++part) {
    Evaluation share(truth, results.has_masks);
    for (std::size_t i = part; i < truth.images.size(); i += parts)
      share.Add(i, results.by_image[i]);
    whole.Merge(share.Serialize());
  }
  const Scores scores = whole.Summarize();
  fmt::println("{}\n{}", ScoresAsJson(scores, truth.categories), FormatScores(scores));
}

void Probe(const std::vector<std::string>& words) {
  const std::string& verb = words.at(1);
  if (verb == "picture") WritePicture(words.at(3), ReadPicture(words.at(2)));
  if (verb == "masks") PrintMasks(ReadAnnotations(words.at(2)));
  if (verb == "targets") PrintTargets(ReadAnnotations(words.at(2)));
  if (verb == "score")
    PrintScores(ReadAnnotations(words.at(2)), words.at(3), std::stoul(words.at(4)));
}

}  // namespace
}  // namespace dslaunch::worker::coco

int main(int argc, char** argv) {
  try {
    dslaunch::worker::coco::Probe({argv, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
