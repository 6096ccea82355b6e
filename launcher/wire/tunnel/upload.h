#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace dslaunch {

/// Gives the next block of a stream each time, and an empty one at its end. It may throw.
using Upload = std::function<std::string()>;

inline constexpr std::size_t kUploadBlockBytes = 131'072;

}  // namespace dslaunch
