#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace dslaunch::worker::ddp {

/// The covariance of this many features takes 512 MB. Inception has 2048.
inline constexpr std::int64_t kMaxFeatures = 8192;

struct NumpyArray {
  std::vector<std::int64_t> shape;
  std::vector<double> values;  ///< Row by row.
};

/// Reads a .npy file's bytes: a vector or a matrix of float32 or float64, in either order, with
/// sides up to kMaxFeatures. Throws a Failure that starts with `name`.
[[nodiscard]] NumpyArray ParseNpy(std::string_view bytes, const std::string& name);

/// The array called `key` in a file from numpy.savez or numpy.savez_compressed.
[[nodiscard]] NumpyArray ReadFromNpz(const std::filesystem::path& path, const std::string& key);

}  // namespace dslaunch::worker::ddp
