#include "worker/detection/coco/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"
#include "worker/detection/coco/folder_listing.h"
#include "worker/detection/coco/split_names.h"

namespace dslaunch::worker::coco {
namespace {

namespace fs = std::filesystem;

/// Enough for wrapper/annotations/FILE and wrapper/valid/FILE.
constexpr int kAnnotationDepth = 3;

/// COCO ships the annotations of its other tasks in the same folder.
bool IsOfAnotherTask(const fs::path& file) {
  constexpr std::array kPrefixes{"captions_", "person_keypoints_", "stuff_", "panoptic_",
                                 "image_info_"};
  const std::string name = file.filename().string();
  return std::ranges::any_of(kPrefixes, [&name](const char* p) { return name.starts_with(p); });
}

/// A loose test, so that a damaged file is found, and its reader says what is wrong with it.
bool ResemblesAnnotations(const fs::path& path) {
  if (path.filename().string().starts_with("instances_")) return true;
  const MappedFile file(path);
  const std::string_view text = AsText(file.Bytes());
  return HasByteOrderMark(text) || text.find(R"("file_name")") != std::string_view::npos;
}

std::optional<SplitFiles> ChooseFile(const fs::path& data, std::vector<fs::path> files) {
  if (files.empty()) return std::nullopt;
  // The editions of COCO often share a folder.
  const auto is_older = [](const fs::path& file) {
    return !file.stem().string().ends_with("2017");
  };
  if (!std::ranges::all_of(files, is_older)) std::erase_if(files, is_older);
  if (files.size() == 1) return SplitFiles{files[0]};
  std::vector<std::string> names;
  for (const fs::path& file : files) {
    if (names.size() < 5) names.push_back(file.lexically_relative(data).string());
  }
  throw Failure(
      fmt::format("{} has several annotation files for one split: {}{}\nName the files to "
                  "use with --train-annotations and --val-annotations.",
                  data.string(), fmt::join(names, ", "), files.size() > names.size() ? "..." : ""));
}

}  // namespace

Layout FindLayout(const fs::path& data) {
  if (fs::is_regular_file(data)) return {SplitFiles{data}};
  if (!fs::is_directory(data)) throw Failure(data.string() + " does not exist");
  std::map<Role, std::vector<fs::path>> files;
  for (const fs::path& file : ListFolder(data, kAnnotationDepth).json_files) {
    if (IsOfAnotherTask(file) || !ResemblesAnnotations(file)) continue;
    files[RoleOf(file.lexically_relative(data))].push_back(file);
  }
  if (files.empty()) {
    throw Failure(
        fmt::format("{} has no annotations in COCO's format, such as "
                    "annotations/instances_train2017.json or train/_annotations.coco.json",
                    data.string()));
  }
  Layout layout;
  for (const Role role : {Role::kTrain, Role::kUnknown}) {
    if (!layout.train) layout.train = ChooseFile(data, files[role]);
  }
  for (const Role role : {Role::kValidation, Role::kSmallValidation, Role::kTest}) {
    if (!layout.validation) layout.validation = ChooseFile(data, files[role]);
  }
  return layout;
}

}  // namespace dslaunch::worker::coco
