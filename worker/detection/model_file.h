#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "worker/detection/detector.h"
#include "worker/engine/safetensors.h"

namespace dslaunch::worker::detection {

inline constexpr const char* kModelFileName = "model.safetensors";

/// What it takes to build the detector again. It is the metadata of a model file, and part of a
/// checkpoint's recipe.
[[nodiscard]] std::map<std::string, std::string> Blueprint(const Detector& detector);

void SaveDetector(const Detector& detector, const std::filesystem::path& file);

/// Reads a model file, an output folder or a checkpoint, onto the CPU. The sizes, if given, replace
/// those that it was trained at.
[[nodiscard]] Detector LoadDetector(const std::filesystem::path& path,
                                    std::optional<std::int64_t> min_size = {},
                                    std::optional<std::int64_t> max_size = {});

}  // namespace dslaunch::worker::detection
