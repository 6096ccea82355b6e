#include "worker/data/picture.h"

#include <fmt/format.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>

#include "worker/base/errors.h"
#include "worker/base/system.h"
#include "worker/base/text_encoding.h"
#include "worker/data/picture_orientation.h"

namespace dslaunch::worker {
namespace {

/// Real progressive files have about ten. Thousands would take minutes to decode.
constexpr int kMaxJpegScans = 500;

using JpegCodec = std::unique_ptr<void, decltype(&tj3Destroy)>;

JpegCodec StartJpegCodec(int direction) {
  JpegCodec codec(tj3Init(direction), tj3Destroy);
  if (!codec) throw Failure(fmt::format("cannot start libjpeg-turbo: {}", tj3GetErrorStr(nullptr)));
  return codec;
}

/// Room for `channels` bytes a pixel.
Picture AllocatePicture(std::int64_t width, std::int64_t height, int channels,
                        const std::string& name) {
  if (width < 1 || height < 1) throw Failure(name + " is damaged: it holds no picture");
  if (width * height > kMaxPicturePixels) {
    throw Failure(fmt::format("{} has {}x{} pixels, over the limit of {} million; scale it down",
                              name, width, height, kMaxPicturePixels / 1'000'000));
  }
  return {static_cast<int>(width), static_cast<int>(height),
          std::vector<std::uint8_t>(static_cast<std::size_t>(width * height * channels))};
}

/// Turns four bytes a pixel into three, each `blend(channel, fourth)`.
template <typename Blend>
void DropFourthChannel(std::vector<std::uint8_t>& bytes, Blend blend) {
  const std::size_t pixels = bytes.size() / 4;
  for (std::size_t i = 0; i < pixels; ++i) {
    const int fourth = bytes[(4 * i) + 3];
    for (std::size_t c = 0; c < 3; ++c) {
      bytes[(3 * i) + c] = static_cast<std::uint8_t>(blend(bytes[(4 * i) + c], fourth));
    }
  }
  bytes.resize(3 * pixels);
}

/// Cameras and data sets are full of files that draw a warning and lose no pixel.
bool IsHarmlessJpegWarning(std::string_view message) {
  constexpr std::array kHarmless{"extraneous bytes", "JFIF revision", "Adobe color transform",
                                 "Invalid SOS parameters", "ICC marker"};
  return std::ranges::any_of(kHarmless, [message](const char* words) {
    return message.find(words) != std::string_view::npos;
  });
}

Picture DecodeJpeg(std::span<const std::uint8_t> bytes, const std::string& name) {
  const JpegCodec codec = StartJpegCodec(TJINIT_DECOMPRESS);
  const auto check = [&](int status) {
    if (status == 0) return;
    const bool warning = tj3GetErrorCode(codec.get()) == TJERR_WARNING;
    const std::string_view message = tj3GetErrorStr(codec.get());
    if (warning && IsHarmlessJpegWarning(message)) return;
    throw Failure(fmt::format("{} is a damaged or unsupported JPEG file ({})", name, message));
  };
  check(tj3Set(codec.get(), TJPARAM_SCANLIMIT, kMaxJpegScans));
  check(tj3DecompressHeader(codec.get(), bytes.data(), bytes.size()));
  const int colours = tj3Get(codec.get(), TJPARAM_COLORSPACE);
  const bool inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Picture picture = AllocatePicture(tj3Get(codec.get(), TJPARAM_JPEGWIDTH),
                                    tj3Get(codec.get(), TJPARAM_JPEGHEIGHT), inks ? 4 : 3, name);
  check(tj3Decompress8(codec.get(), bytes.data(), bytes.size(), picture.rgb.data(), 0,
                       inks ? TJPF_CMYK : TJPF_RGB));
  if (inks) {
    // Inks are stored inverted: 255 is none.
    DropFourthChannel(picture.rgb, [](int ink, int black) { return ((ink * black) + 127) / 255; });
  }
  return picture;
}

Picture DecodePng(std::span<const std::uint8_t> bytes, const std::string& name) {
  png_image image{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, decltype(&png_image_free)> release(&image, png_image_free);
  const auto check = [&](int succeeded) {
    if (!succeeded)
      throw Failure(fmt::format("{} is a damaged PNG file ({})", name, image.message));
  };
  check(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  // Asked for RGB, libpng would blend with a background; and it takes 16 bits for linear light.
  const bool alpha = (image.format & PNG_FORMAT_FLAG_ALPHA) != 0;
  image.format = alpha ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Picture picture = AllocatePicture(image.width, image.height, alpha ? 4 : 3, name);
  check(png_image_finish_read(&image, nullptr, picture.rgb.data(), 0, nullptr));
  if (alpha) DropFourthChannel(picture.rgb, [](int colour, int /*alpha*/) { return colour; });
  return picture;
}

}  // namespace

Picture Picture::Black(int width, int height) {
  return AllocatePicture(width, height, 3, "a new picture");
}

Picture DecodePicture(std::span<const std::uint8_t> bytes, const std::string& name,
                      Orientation orientation) {
  const std::string_view text = AsText(bytes);
  if (text.starts_with("\x89PNG")) return DecodePng(bytes, name);
  if (text.starts_with("\xff\xd8\xff")) {
    Picture stored = DecodeJpeg(bytes, name);
    if (orientation == Orientation::kAsStored) return stored;
    return TurnUpright(std::move(stored), ExifOrientation(text));
  }
  if (text.empty()) throw Failure(name + " is empty");
  if (text.starts_with("version https://git-lfs")) {
    throw Failure(name + " is a Git LFS pointer, not a picture; run git lfs pull");
  }
  throw Failure(name + " is neither JPEG nor PNG; convert it to one of them");
}

Picture ReadPicture(const std::filesystem::path& path, Orientation orientation) {
  return DecodePicture(MappedFile(path).Bytes(), path.string(), orientation);
}

std::string EncodePng(const Picture& picture) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(picture.width),
                  .height = static_cast<png_uint_32>(picture.height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (!png_image_write_to_memory(&image, bytes.data(), &size, 0, picture.rgb.data(), 0, nullptr)) {
    throw Failure(fmt::format("cannot encode a picture as PNG: {}", image.message));
  }
  bytes.resize(size);
  return bytes;
}

std::string EncodeJpeg(const Picture& picture, int quality) {
  const JpegCodec codec = StartJpegCodec(TJINIT_COMPRESS);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  // Subsampled colour would smear thin lines and text.
  const bool done = tj3Set(codec.get(), TJPARAM_SUBSAMP, TJSAMP_444) == 0 &&
                    tj3Set(codec.get(), TJPARAM_QUALITY, quality) == 0 &&
                    tj3Compress8(codec.get(), picture.rgb.data(), picture.width, 0, picture.height,
                                 TJPF_RGB, &bytes, &size) == 0;
  const std::unique_ptr<void, decltype(&tj3Free)> release(bytes, tj3Free);
  if (!done) {
    throw Failure(fmt::format("cannot encode a picture as JPEG: {}", tj3GetErrorStr(codec.get())));
  }
  return {reinterpret_cast<const char*>(bytes), size};
}

void WritePicture(const std::filesystem::path& path, const Picture& picture) {
  const std::string ending = LowerCase(path.extension());
  const bool jpeg = ending == ".jpg" || ending == ".jpeg";
  WriteAtomically(path, jpeg ? EncodeJpeg(picture) : EncodePng(picture));
}

}  // namespace dslaunch::worker
