#include "worker/data/picture_orientation.h"

#include <algorithm>
#include <cstddef>

namespace dslaunch::worker {
namespace {

/// The integer of `size` bytes at `offset`, or 0 past the end.
std::size_t IntegerAt(std::string_view bytes, std::size_t offset, std::size_t size,
                      bool big_endian) {
  if (offset + size > bytes.size()) return 0;
  std::size_t value = 0;
  for (std::size_t i = 0; i < size; ++i) {
    value =
        (value << 8) | static_cast<unsigned char>(bytes[offset + (big_endian ? i : size - 1 - i)]);
  }
  return value;
}

int TiffOrientation(std::string_view tiff) {
  constexpr std::size_t kOrientationTag = 0x112;
  constexpr std::size_t kEntrySize = 12;
  const bool big_endian = tiff.starts_with("MM");
  const std::size_t directory = IntegerAt(tiff, 4, 4, big_endian);
  const std::size_t entries = IntegerAt(tiff, directory, 2, big_endian);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + (i * kEntrySize);
    if (IntegerAt(tiff, entry, 2, big_endian) != kOrientationTag) continue;
    const std::size_t value = IntegerAt(tiff, entry + 8, 2, big_endian);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace

int ExifOrientation(std::string_view jpeg) {
  constexpr std::size_t kExifMarker = 0xffe1;
  constexpr std::size_t kScanMarker = 0xffda;
  constexpr std::string_view kExifHeader("Exif\0\0", 6);
  for (std::size_t at = 2; at + 4 <= jpeg.size() && jpeg[at] == '\xff';) {
    const std::size_t marker = IntegerAt(jpeg, at, 2, true);
    const std::size_t length = IntegerAt(jpeg, at + 2, 2, true);
    if (marker == kScanMarker || length < 2) break;
    const std::string_view segment = jpeg.substr(at + 4, length - 2);
    if (marker == kExifMarker && segment.starts_with(kExifHeader)) {
      return TiffOrientation(segment.substr(kExifHeader.size()));
    }
    at += 2 + length;
  }
  return 1;
}

Picture TurnUpright(Picture stored, int exif_orientation) {
  if (exif_orientation == 1) return stored;
  // The eight orientations are the combinations of two mirrorings and a transposition.
  const int mirroring = (exif_orientation - 1) % 4;
  const bool mirror_x = mirroring == 1 || mirroring == 2;
  const bool mirror_y = mirroring >= 2;
  const bool transpose = exif_orientation > 4;
  Picture upright = transpose ? Picture::Black(stored.height, stored.width)
                              : Picture::Black(stored.width, stored.height);
  for (int y = 0; y < upright.height; ++y) {
    for (int x = 0; x < upright.width; ++x) {
      const int u = mirror_x ? upright.width - 1 - x : x;
      const int v = mirror_y ? upright.height - 1 - y : y;
      std::ranges::copy(stored.At(transpose ? v : u, transpose ? u : v), upright.At(x, y).begin());
    }
  }
  return upright;
}

}  // namespace dslaunch::worker
