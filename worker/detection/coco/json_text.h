#pragma once

#include <string>
#include <string_view>

#include "worker/detection/coco/mask.h"

namespace dslaunch::worker::coco {

// Values as JSON. Numbers read back exactly.

[[nodiscard]] std::string ToJson(std::string_view text);
[[nodiscard]] std::string ToJson(const Box& box);
[[nodiscard]] std::string ToJson(const Mask& mask);

}  // namespace dslaunch::worker::coco
