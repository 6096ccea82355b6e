#include "worker/detection/coco/split_names.h"

#include <algorithm>
#include <cctype>
#include <system_error>

namespace dslaunch::worker::coco {

std::vector<std::string> WordsOf(const std::string& name) {
  std::vector<std::string> words(1);
  for (const char c : name) {
    if (std::isalpha(static_cast<unsigned char>(c))) {
      words.back() += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

Role RoleOf(const std::filesystem::path& path) {
  Role role = Role::kUnknown;
  for (std::string word : WordsOf(path.string())) {
    if (word.ends_with("set")) word.resize(word.size() - 3);
    if (word == "train" || word == "training" || word == "trainval") role = Role::kTrain;
    if (word == "val" || word == "valid" || word == "validation") role = Role::kValidation;
    if (word == "minival") role = Role::kSmallValidation;
    if (word == "test") role = Role::kTest;
  }
  return role;
}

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
