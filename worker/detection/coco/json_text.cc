#include "worker/detection/coco/json_text.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace dslaunch::worker::coco {

std::string ToJson(std::string_view text) {
  // Only ASCII is safe: MLPerf's parser reads Latin-1, and pycocotools the locale's encoding.
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string ToJson(const Box& box) {
  return fmt::format("[{},{},{},{}]", box.x, box.y, box.width, box.height);
}

std::string ToJson(const Mask& mask) {
  return fmt::format(R"({{"size":[{},{}],"counts":{}}})", mask.height, mask.width,
                     ToJson(CompressRuns(mask.runs)));
}

}  // namespace dslaunch::worker::coco
