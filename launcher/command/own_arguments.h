#pragma once

#include <span>
#include <string>
#include <vector>

namespace dslaunch {

/// Copies main's arguments, and blanks the values of --env in the originals. Any user of the
/// machine can read those, in this process and in each that it forks.
[[nodiscard]] std::vector<std::string> TakeArguments(std::span<char*> originals);

}  // namespace dslaunch
