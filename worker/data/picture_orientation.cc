#include "worker/data/picture_orientation.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>

#include "worker/base/text_encoding.h"

namespace dslaunch::worker {
namespace {

/// The file from its Exif header on, or nothing. libexif's own two searches each give up at
/// segments that may come first: one at a comment, the other at APP12.
std::span<const std::uint8_t> FindExif(std::string_view jpeg) {
  constexpr std::string_view kExifHeader("Exif\0\0", 6);
  const auto bytes = AsBytes(jpeg);
  for (std::size_t at = 2; at + 4 <= jpeg.size() && bytes[at] == 0xff;
       at += 2U + exif_get_short(&bytes[at + 2], EXIF_BYTE_ORDER_MOTOROLA)) {
    if (bytes[at + 1] == 0xda) break;  // The pixels start.
    if (bytes[at + 1] == 0xe1 && jpeg.substr(at + 4).starts_with(kExifHeader)) {
      return bytes.subspan(at + 4);
    }
  }
  return {};
}

}  // namespace

int ExifOrientation(std::string_view jpeg) {
  constexpr std::size_t kMaxSegmentSize = 0xffff;
  const auto bytes = FindExif(jpeg);
  if (bytes.empty()) return 1;
  const auto size = static_cast<unsigned>(std::min(bytes.size(), kMaxSegmentSize));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(bytes.data(), size), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  // The other directories describe the thumbnail and the camera.
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int value = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return value >= 1 && value <= 8 ? value : 1;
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
