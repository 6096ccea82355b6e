#pragma once

#include <string_view>

#include "worker/data/picture.h"

namespace dslaunch::worker {

/// A JPEG file's Exif orientation, from 1 to 8. It is 1, upright, if absent or unreadable.
[[nodiscard]] int ExifOrientation(std::string_view jpeg);

[[nodiscard]] Picture TurnUpright(Picture stored, int exif_orientation);

}  // namespace dslaunch::worker
