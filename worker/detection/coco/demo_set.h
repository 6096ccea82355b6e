#pragma once

#include <filesystem>

#include "worker/detection/coco/layout.h"

namespace dslaunch::worker::coco {

inline constexpr int kDemoWidth = 128;
inline constexpr int kDemoHeight = 96;

/// For the user, whenever the set is used.
inline constexpr const char* kDemoNotice =
    "Demo data: generated shapes, not COCO. Use --data DIR for a real set.";

/// Writes a small set that is quick to learn into `folder`, in COCO's layout: 256 training and 32
/// validation pictures, each with one to three discs, squares and triangles of 24 to 56 pixels.
/// The set is always the same. Processes may call this at once: one writes, the rest wait for it.
[[nodiscard]] Layout ProvideDemoSet(const std::filesystem::path& folder);

}  // namespace dslaunch::worker::coco
