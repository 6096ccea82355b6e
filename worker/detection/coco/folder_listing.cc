#include "worker/detection/coco/folder_listing.h"

#include <algorithm>
#include <string>
#include <system_error>

namespace dslaunch::worker::coco {

Listing ListFolder(const std::filesystem::path& root, int depth) {
  using enum std::filesystem::directory_options;
  Listing listing;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(
           root, follow_directory_symlink | skip_permission_denied, error);
       !error && entry != end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    const bool hidden = name.starts_with('.') || name == "__MACOSX";
    if (hidden || entry.depth() + 1 >= depth) entry.disable_recursion_pending();
    if (hidden) continue;
    if (std::error_code broken_link; entry->is_directory(broken_link)) {
      listing.folders.push_back(entry->path());
    } else if (name.ends_with(".json") || name.ends_with(".JSON")) {
      listing.json_files.push_back(entry->path());
    }
  }
  std::ranges::sort(listing.json_files);
  std::ranges::sort(listing.folders);
  return listing;
}

}  // namespace dslaunch::worker::coco
