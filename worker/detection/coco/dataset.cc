#include "worker/detection/coco/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "worker/base/errors.h"

namespace dslaunch::worker::coco {
namespace {

/// Pairs classes with a set's categories, each at most once.
class Pairing {
 public:
  Pairing(std::span<const Category> classes, std::span<const Category> own)
      : classes_(classes), own_(own), partners_(classes.size()), taken_(own.size()) {
    // Names come before ids: splits that were exported one by one are often numbered differently.
    PairBy([](const Category& category) { return std::pair(category.id, category.name); });
    PairBy([](const Category& category) { return category.name; });
    PairBy([](const Category& category) { return category.id; });
  }

  [[nodiscard]] std::optional<std::size_t> PartnerOfClass(std::size_t i) const {
    return partners_[i];
  }
  [[nodiscard]] bool IsTaken(std::size_t own) const { return taken_[own]; }

 private:
  template <typename Key>
  void PairBy(Key key) {
    std::map<decltype(key(Category{})), std::size_t> free;
    for (std::size_t i = 0; i < own_.size(); ++i) {
      if (!taken_[i]) free.emplace(key(own_[i]), i);
    }
    for (std::size_t i = 0; i < classes_.size(); ++i) {
      if (partners_[i]) continue;
      if (const auto found = free.extract(key(classes_[i]))) {
        partners_[i] = found.mapped();
        taken_[found.mapped()] = true;
      }
    }
  }

  std::span<const Category> classes_;
  std::span<const Category> own_;
  std::vector<std::optional<std::size_t>> partners_;
  std::vector<bool> taken_;
};

}  // namespace

bool Dataset::HasMasks() const {
  return std::ranges::any_of(images, [](const Image& image) {
    return std::ranges::any_of(image.annotations, &Annotation::HasMask);
  });
}

Picture Dataset::ReadPicture(const Image& image) const {
  const std::filesystem::path path = folder / image.file_name;
  const auto fits = [&image](const Picture& picture) {
    return picture.width == image.width && picture.height == image.height;
  };
  Picture upright = worker::ReadPicture(path);
  if (fits(upright)) return upright;
  // Some labelling tools ignore the Exif orientation.
  Picture stored = worker::ReadPicture(path, Orientation::kAsStored);
  if (fits(stored)) return stored;
  throw Failure(fmt::format("{} is {}x{}, but {} says {}x{}; was it resized after labelling?",
                            path.string(), upright.width, upright.height, file.string(),
                            image.width, image.height));
}

std::optional<std::string> Dataset::AlignCategories(std::span<const Category> classes) {
  const Pairing pairing(classes, categories);
  std::set<std::int64_t> ids;
  for (const Category& category : categories) ids.insert(category.id);
  std::vector<Category> aligned;
  std::vector<int> new_index(categories.size());
  const auto keep = [&](std::size_t own) {
    new_index[own] = static_cast<int>(aligned.size());
    aligned.push_back(categories[own]);
  };
  std::vector<std::string> renamed;
  std::int64_t spare_id = 1;
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if (const auto own = pairing.PartnerOfClass(i)) {
      keep(*own);
      if (const std::string& name = categories[*own].name; name != classes[i].name) {
        renamed.push_back(fmt::format("{:.40?} for {:.40?}", name, classes[i].name));
      }
      continue;
    }
    aligned.push_back(classes[i]);
    while (!ids.insert(aligned.back().id).second) aligned.back().id = spare_id++;
  }
  for (std::size_t own = 0; own < categories.size(); ++own) {
    if (!pairing.IsTaken(own)) keep(own);
  }
  for (Image& image : images) {
    for (Annotation& object : image.annotations) {
      object.category = new_index[static_cast<std::size_t>(object.category)];
    }
  }
  categories = std::move(aligned);

  constexpr std::size_t kMaxNamed = 3;
  const std::size_t count = renamed.size();
  if (count == 0) return std::nullopt;
  renamed.resize(std::min(count, kMaxNamed));
  return fmt::format(
      "{}: paired {} of its categories with the model's by id, as the names differ: {}{}",
      file.string(), count, fmt::join(renamed, ", "), count > kMaxNamed ? "..." : "");
}

}  // namespace dslaunch::worker::coco
