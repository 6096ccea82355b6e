#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/detection/coco/dataset.h"

namespace dslaunch::worker::coco {

/// Has a box, a mask or both, in the pixels of the original picture.
struct Detection {
  int category = 0;  ///< An index into Dataset::categories, from 0.
  double score = 0;
  std::optional<Box> box;
  std::optional<Mask> mask;

  /// One that is not, as from a model that diverged, is neither scored nor written.
  [[nodiscard]] bool IsFinite() const;

  bool operator==(const Detection&) const = default;
};

/// The contents of a COCO results file.
struct Results {
  std::vector<std::vector<Detection>> by_image;  ///< Indexed like Dataset::images.
  bool has_masks = false;
  std::vector<std::string> notices;  ///< For the user, a line each.
};

/// Throws a Failure with the line and column of a mistake, such as an image that `truth` lacks.
[[nodiscard]] Results ReadResults(const std::filesystem::path& file, const Dataset& truth);

/// One image's entries of a results file. The texts of many images may be concatenated, by each
/// rank and then over the ranks. Numbers are written so that they read back exactly. `categories`
/// supplies the ids.
[[nodiscard]] std::string FormatResults(const Image& image, std::span<const Category> categories,
                                        std::span<const Detection> detections);

/// Writes concatenated texts of FormatResults as a JSON file, which appears whole.
void WriteResults(const std::filesystem::path& file, std::string_view entries);

}  // namespace dslaunch::worker::coco
