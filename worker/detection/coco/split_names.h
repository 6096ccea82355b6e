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

}  // namespace dslaunch::worker::coco
