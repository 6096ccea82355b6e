#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/data/picture.h"
#include "worker/detection/coco/results.h"
#include "worker/detection/tasks/typesetter.h"

namespace dslaunch::worker::detection {

class Painter {
 public:
  explicit Painter(const std::vector<std::filesystem::path>& font_folders = FontFolders())
      : typesetter_(font_folders) {}

  /// Draws each detection that scores `min_score` or more: its mask tinted and outlined, its box,
  /// and a label with its category and score. Masks have the picture's size.
  void Draw(Picture& picture, std::span<const coco::Detection> detections,
            std::span<const coco::Category> categories, double min_score);

  /// What to install, if a label so far has lacked a font. Otherwise empty.
  [[nodiscard]] const std::string& FontAdvice() const { return font_advice_; }

 private:
  /// With the category's id if no font has its name, and nothing if none has digits either.
  [[nodiscard]] std::optional<Lettering> SetLabel(const coco::Category& category, double score,
                                                  int size);

  Typesetter typesetter_;
  std::string font_advice_;
};

}  // namespace dslaunch::worker::detection
