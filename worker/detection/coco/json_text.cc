#include "worker/detection/coco/json_text.h"

#include <fmt/format.h>
#include <simdjson.h>

namespace dslaunch::worker::coco {

std::string ToJson(std::string_view text) {
  simdjson::builder::string_builder builder(text.size() + 2);
  builder.escape_and_append_with_quotes(text);
  return std::string(builder.view().value());
}

std::string ToJson(const Box& box) {
  return fmt::format("[{},{},{},{}]", box.x, box.y, box.width, box.height);
}

std::string ToJson(const Mask& mask) {
  return fmt::format(R"({{"size":[{},{}],"counts":{}}})", mask.height, mask.width,
                     ToJson(CompressRuns(mask.runs)));
}

}  // namespace dslaunch::worker::coco
