#pragma once

#include <filesystem>
#include <vector>

namespace dslaunch::worker::coco {

/// The JSON files, and the folders, down to `depth` levels below `root`, sorted. Hidden and
/// unreadable ones are left out.
struct Listing {
  std::vector<std::filesystem::path> json_files;
  std::vector<std::filesystem::path> folders;
};
[[nodiscard]] Listing ListFolder(const std::filesystem::path& root, int depth);

}  // namespace dslaunch::worker::coco
