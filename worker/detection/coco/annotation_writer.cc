#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "worker/base/system.h"
#include "worker/detection/coco/dataset.h"
#include "worker/detection/coco/json_text.h"

namespace dslaunch::worker::coco {
namespace {

std::string OutlineAsJson(const Segmentation& outline) {
  if (const auto* mask = std::get_if<Mask>(&outline)) return ToJson(*mask);
  const auto* polygons = std::get_if<std::vector<Polygon>>(&outline);
  return polygons ? fmt::format("{}", *polygons) : "[]";
}

}  // namespace

void WriteAnnotations(const std::filesystem::path& file, const Dataset& set,
                      const std::string& description) {
  std::vector<std::string> categories;
  std::vector<std::string> images;
  std::vector<std::string> annotations;
  categories.reserve(set.categories.size());
  for (const Category& category : set.categories) {
    categories.push_back(
        fmt::format(R"({{"id":{},"name":{}}})", category.id, ToJson(category.name)));
  }
  for (const Image& image : set.images) {
    images.push_back(fmt::format(R"({{"id":{},"file_name":{},"width":{},"height":{}}})", image.id,
                                 ToJson(image.file_name), image.width, image.height));
    for (const Annotation& object : image.annotations) {
      annotations.push_back(fmt::format(
          R"({{"id":{},"image_id":{},"category_id":{},"iscrowd":{:d},"bbox":{},"area":{},)"
          R"("segmentation":{}}})",
          annotations.size() + 1, image.id,
          set.categories.at(static_cast<std::size_t>(object.category)).id, object.crowd,
          ToJson(object.box), object.area, OutlineAsJson(object.segmentation)));
    }
  }
  WriteAtomically(file, fmt::format("{{\"info\":{{\"description\":{}}},\n\"categories\":[\n{}],\n"
                                    "\"images\":[\n{}],\n\"annotations\":[\n{}]}}\n",
                                    ToJson(description), fmt::join(categories, ",\n"),
                                    fmt::join(images, ",\n"), fmt::join(annotations, ",\n")));
}

}  // namespace dslaunch::worker::coco
