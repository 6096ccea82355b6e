#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace dslaunch::worker::coco {

enum class Role : std::uint8_t { kUnknown, kTrain, kValidation, kSmallValidation, kTest };

/// The runs of letters in a name, in lower case.
[[nodiscard]] std::vector<std::string> WordsOf(const std::string& name);

/// What the last telling word of a path says of its split, as "valid" in valid/_annotations.json.
[[nodiscard]] Role RoleOf(const std::filesystem::path& path);

/// The JSON files, and the folders, down to `depth` levels below `root`, sorted. Hidden and
/// unreadable ones are left out.
struct Listing {
  std::vector<std::filesystem::path> json_files;
  std::vector<std::filesystem::path> folders;
};
[[nodiscard]] Listing ListFolder(const std::filesystem::path& root, int depth);

}  // namespace dslaunch::worker::coco
