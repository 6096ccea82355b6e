#include "worker/detection/coco/split_names.h"

#include <cctype>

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

}  // namespace dslaunch::worker::coco
