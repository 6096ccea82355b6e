#include "worker/detection/tasks/drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace dslaunch::worker::detection {
namespace {

using Colour = std::array<std::uint8_t, 3>;

/// All light enough to carry black text.
constexpr std::array<Colour, 10> kPalette{{{255, 214, 10},
                                           {64, 224, 255},
                                           {255, 120, 200},
                                           {120, 240, 90},
                                           {255, 150, 60},
                                           {185, 160, 255},
                                           {70, 235, 190},
                                           {255, 125, 120},
                                           {125, 180, 255},
                                           {215, 240, 130}}};

/// Without its right and bottom edges.
struct Rectangle {
  int left;
  int top;
  int right;
  int bottom;

  [[nodiscard]] bool Overlaps(const Rectangle& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
};

class Canvas {
 public:
  explicit Canvas(Picture& picture)
      : picture_(picture),
        // Text keeps its share of a large picture.
        dot_(std::max(1, (std::max(picture.width, picture.height) + 250) / 550)) {}

  /// In pixels. The limit bounds the memory that a label takes.
  [[nodiscard]] int TextSize() const { return std::min(12 * dot_, 240); }

  void Tint(const coco::Mask& mask, Colour colour) {
    if (mask.width != picture_.width || mask.height != picture_.height) {
      throw std::invalid_argument("a mask does not have its picture's size");
    }
    const std::vector<std::uint8_t> pixels = mask.Pixels();
    const auto inside = [&](int x, int y) {
      return x >= 0 && y >= 0 && x < mask.width && y < mask.height &&
             pixels[static_cast<std::size_t>((std::int64_t{y} * mask.width) + x)] != 0;
    };
    const Rectangle bounds = Clip(mask.Bounds());
    for (int y = bounds.top; y < bounds.bottom; ++y) {
      for (int x = bounds.left; x < bounds.right; ++x) {
        if (!inside(x, y)) continue;
        const bool core =
            inside(x - 1, y) && inside(x + 1, y) && inside(x, y - 1) && inside(x, y + 1);
        Blend(x, y, colour, core ? 40 : 100);
      }
    }
  }

  void Frame(const coco::Box& box, Colour colour) {
    const auto [left, top, right, bottom] = Clip(box);
    Fill({left, top, right, top + dot_}, colour);
    Fill({left, bottom - dot_, right, bottom}, colour);
    Fill({left, top, left + dot_, bottom}, colour);
    Fill({right - dot_, top, right, bottom}, colour);
  }

  /// At a corner of the box where it hides no earlier label, if there is one.
  [[nodiscard]] Rectangle PlaceLabel(const coco::Box& box, int width, int height) {
    const Rectangle frame = Clip(box);
    std::vector<Rectangle> places;
    for (const int wanted_left : {frame.left, frame.right - width}) {
      for (const int wanted_top :
           {frame.top - height, frame.top, frame.bottom, frame.bottom - height}) {
        const int left = std::max(0, std::min(wanted_left, picture_.width - width));
        const int top = std::max(0, std::min(wanted_top, picture_.height - height));
        places.push_back({left, top, left + width, top + height});
      }
    }
    return labels_.emplace_back(std::ranges::min(places, {}, [this](const Rectangle& place) {
      return std::ranges::count_if(labels_,
                                   [&](const Rectangle& label) { return label.Overlaps(place); });
    }));
  }

  void Write(const Rectangle& place, const Lettering& lettering, Colour background) {
    Fill(place, background);
    for (int y = 0; y < std::min(lettering.height, picture_.height - place.top); ++y) {
      for (int x = 0; x < std::min(lettering.width, picture_.width - place.left); ++x) {
        const auto at = static_cast<std::size_t>((std::int64_t{y} * lettering.width) + x);
        Blend(place.left + x, place.top + y, {0, 0, 0}, lettering.ink[at] * 100 / 255);
      }
    }
  }

 private:
  [[nodiscard]] Rectangle Clip(const coco::Box& box) const {
    const auto clip = [](double value, int limit) {
      return static_cast<int>(std::lround(std::clamp<double>(value, 0, limit)));
    };
    return {clip(box.x, picture_.width), clip(box.y, picture_.height),
            clip(box.x + box.width, picture_.width), clip(box.y + box.height, picture_.height)};
  }

  void Blend(int x, int y, Colour colour, int percent) {
    const auto pixel = picture_.At(x, y);
    for (std::size_t c = 0; c < colour.size(); ++c) {
      pixel[c] =
          static_cast<std::uint8_t>(((colour[c] * percent) + (pixel[c] * (100 - percent))) / 100);
    }
  }

  void Fill(const Rectangle& area, Colour colour) {
    for (int y = std::max(area.top, 0); y < std::min(area.bottom, picture_.height); ++y) {
      for (int x = std::max(area.left, 0); x < std::min(area.right, picture_.width); ++x) {
        Blend(x, y, colour, 100);
      }
    }
  }

  Picture& picture_;
  int dot_;
  std::vector<Rectangle> labels_;
};

}  // namespace

std::optional<Lettering> Painter::SetLabel(const coco::Category& category, double score, int size) {
  constexpr int kMaxNameCharacters = 40;
  const std::string name = PrintableStart(category.name, kMaxNameCharacters);
  // Isolated, a name runs in its own direction and leaves the score alone.
  auto label = typesetter_.Set(fmt::format("\u2068{}\u2069 {:.2f}", name, score), size);
  if (label) return label;
  label = typesetter_.Set(fmt::format("#{} {:.2f}", category.id, score), size);
  if (!label) {
    font_advice_ = fmt::format(
        "the pictures have no labels, because there is no font in {} or on the system; install "
        "one, as with apt install fonts-dejavu-core",
        OwnFontFolder().string());
  } else if (font_advice_.empty()) {
    font_advice_ = fmt::format(
        "no font has all the characters of \"{}\", so its label is #{}, and other such names show "
        "as ids too; put a font for them in ~/.fonts, or apt install fonts-noto-core "
        "fonts-noto-cjk",
        name, category.id);
  }
  return label;
}

void Painter::Draw(Picture& picture, std::span<const coco::Detection> detections,
                   std::span<const coco::Category> categories, double min_score) {
  std::vector<const coco::Detection*> shown;
  for (const coco::Detection& detection : detections) {
    if (detection.IsFinite() && detection.score >= min_score) shown.push_back(&detection);
  }
  std::ranges::stable_sort(shown, std::greater(), &coco::Detection::score);

  struct Label {
    Rectangle place;
    Lettering lettering;
    Colour colour;
  };
  Canvas canvas(picture);
  std::vector<Label> labels;
  for (std::size_t count = 0; const coco::Detection* detection : shown) {
    // A colour for each object, so that neighbours of one category can be told apart.
    const Colour colour = kPalette[count++ % kPalette.size()];
    const coco::Box box = detection->box ? *detection->box : detection->mask->Bounds();
    if (detection->mask) canvas.Tint(*detection->mask, colour);
    canvas.Frame(box, colour);
    auto lettering = SetLabel(categories[static_cast<std::size_t>(detection->category)],
                              detection->score, canvas.TextSize());
    if (!lettering) continue;
    const Rectangle place = canvas.PlaceLabel(box, lettering->width, lettering->height);
    labels.push_back({place, std::move(*lettering), colour});
  }
  // The surest label ends up on top.
  std::ranges::reverse(labels);
  for (const Label& label : labels) canvas.Write(label.place, label.lettering, label.colour);
}

}  // namespace dslaunch::worker::detection
