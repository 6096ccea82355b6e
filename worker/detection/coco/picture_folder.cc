#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <string>
#include <system_error>
#include <vector>

#include "worker/base/errors.h"
#include "worker/detection/coco/folder_listing.h"
#include "worker/detection/coco/layout.h"
#include "worker/detection/coco/split_names.h"

namespace dslaunch::worker::coco {
namespace {

namespace fs = std::filesystem;

bool IsPictureThere(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

/// Where the pictures of an annotation file may be, the likeliest first.
std::vector<fs::path> LikelyFolders(const fs::path& annotations) {
  const fs::path home = fs::absolute(annotations).lexically_normal().parent_path();
  const std::string stem = annotations.stem().string();
  const std::string split = stem.substr(stem.find('_') + 1);
  const bool kept_apart =
      std::ranges::any_of(WordsOf(home.filename().string()), [](const auto& word) {
        return word.starts_with("ann") || word.starts_with("label") || word.starts_with("json");
      });
  const fs::path root = kept_apart ? home.parent_path() : home;
  std::vector<fs::path> folders{root / split, root / "images" / split, root / split / "images"};

  // Splits may use the same file names, so another split's folder is the last resort.
  const Role role = RoleOf(home.filename() / stem);
  std::vector<fs::path> others = ListFolder(root, 2).folders;
  others.insert(others.begin(), root);
  std::ranges::stable_sort(others, {}, [&](const fs::path& folder) {
    const Role own = RoleOf(folder.lexically_relative(root));
    if (own == role || (own == Role::kValidation && role == Role::kSmallValidation)) return 0;
    return own == Role::kUnknown ? 1 : 2;
  });
  folders.insert(folders.end(), others.begin(), others.end());
  folders.push_back(root.parent_path());
  folders.push_back(root.parent_path() / "images");
  return folders;
}

/// The first folder that has most of a sample of the pictures, if any has one.
std::optional<fs::path> BestFolder(const std::vector<fs::path>& folders,
                                   const std::vector<Image>& images) {
  constexpr std::size_t kSampleSize = 16;
  const std::size_t count = std::min(images.size(), kSampleSize);
  std::optional<fs::path> best;
  std::size_t most = 0;
  for (const fs::path& folder : folders) {
    std::size_t found = 0;
    for (std::size_t i = 0; i < count; ++i) {
      if (IsPictureThere(folder / images[i * images.size() / count].file_name)) ++found;
    }
    // A few may really be missing, which must not send the search on to another split.
    if (2 * found >= count) return folder;
    if (found > most) best = folder;
    most = std::max(most, found);
  }
  return best;
}

fs::path FindPictures(Dataset& set, const fs::path& named) {
  if (!named.empty() && !fs::is_directory(named))
    throw Failure(named.string() + " is not a folder");
  const std::vector<fs::path> folders =
      named.empty() ? LikelyFolders(set.file) : std::vector{named};
  if (const auto folder = BestFolder(folders, set.images)) return *folder;
  // Exports often keep the paths of the computer that did the labelling.
  const std::string first = set.images[0].file_name;
  for (Image& image : set.images) image.file_name = fs::path(image.file_name).filename().string();
  if (const auto folder = BestFolder(folders, set.images)) return *folder;
  throw Failure(fmt::format(
      "the pictures of {}, such as {}, are not {}\nName their folder with "
      "--train-images or --val-images.",
      set.file.string(), first, named.empty() ? "in or near its folder" : "in " + named.string()));
}

void RequireEveryPicture(const Dataset& set) {
  constexpr std::size_t kMaxNamed = 5;
  std::vector<std::string> missing;
  for (const Image& image : set.images) {
    if (!IsPictureThere(set.folder / image.file_name)) missing.push_back(image.file_name);
  }
  const std::size_t count = missing.size();
  if (count == 0) return;
  missing.resize(std::min(count, kMaxNamed));
  throw Failure(fmt::format("{} lacks {} of the {} pictures that {} lists: {}{}",
                            set.folder.string(), count, set.images.size(), set.file.string(),
                            fmt::join(missing, ", "), count > kMaxNamed ? "..." : ""));
}

void TakeSizeFromPicture(Image& image, const Dataset& set) {
  const Picture picture = ReadPicture(set.folder / image.file_name);
  image.width = picture.width;
  image.height = picture.height;
  for (const Annotation& object : image.annotations) {
    const auto* mask = std::get_if<Mask>(&object.segmentation);
    if (!mask || (mask->width == image.width && mask->height == image.height)) continue;
    throw Failure(fmt::format("{}: a mask of image {} is {}x{}, but {} is {}x{}", set.file.string(),
                              image.id, mask->width, mask->height, image.file_name, image.width,
                              image.height));
  }
}

}  // namespace

Dataset OpenSplit(const SplitFiles& files) {
  Dataset set = ReadAnnotations(files.annotations);
  if (set.images.empty()) throw Failure(set.file.string() + " lists no images");
  for (const Image& image : set.images) {
    if (!image.file_name.empty()) continue;
    throw Failure(fmt::format(R"({}: image {} has no "file_name")", set.file.string(), image.id));
  }
  set.folder = FindPictures(set, files.images);
  RequireEveryPicture(set);
  for (Image& image : set.images) {
    if (image.width == 0) TakeSizeFromPicture(image, set);
  }
  return set;
}

}  // namespace dslaunch::worker::coco
