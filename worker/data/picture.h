#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace dslaunch::worker {

/// Larger pictures are refused before any memory is spent on them.
inline constexpr std::int64_t kMaxPicturePixels = 250'000'000;

/// 8-bit pixels, row by row from the top, each as R, G, B: a height x width x 3 array.
struct Picture {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;

  [[nodiscard]] static Picture Black(int width, int height);

  [[nodiscard]] std::span<std::uint8_t, 3> At(int x, int y) {
    return std::span<std::uint8_t, 3>(&rgb[Offset(x, y)], 3);
  }
  [[nodiscard]] std::span<const std::uint8_t, 3> At(int x, int y) const {
    return std::span<const std::uint8_t, 3>(&rgb[Offset(x, y)], 3);
  }

  bool operator==(const Picture&) const = default;

 private:
  [[nodiscard]] std::size_t Offset(int x, int y) const {
    return static_cast<std::size_t>(((std::int64_t{y} * width) + x) * 3);
  }
};

enum class Orientation : std::uint8_t {
  kUpright,  ///< Turned as a JPEG's Exif tag says, which is how a viewer shows it.
  kAsStored,
};

/// Decodes JPEG or PNG, told apart by content. Greyscale, CMYK, palette and 16-bit pictures become
/// RGB, and alpha is dropped. Throws a Failure that starts with `name`. Thread-safe.
[[nodiscard]] Picture DecodePicture(std::span<const std::uint8_t> bytes, const std::string& name,
                                    Orientation orientation = Orientation::kUpright);
[[nodiscard]] Picture ReadPicture(const std::filesystem::path& path,
                                  Orientation orientation = Orientation::kUpright);

[[nodiscard]] std::string EncodePng(const Picture& picture);
[[nodiscard]] std::string EncodeJpeg(const Picture& picture, int quality = 92);

/// Writes JPEG if the name ends in .jpg or .jpeg, else PNG. The file appears whole.
void WritePicture(const std::filesystem::path& path, const Picture& picture);

}  // namespace dslaunch::worker
