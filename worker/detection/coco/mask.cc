#include "worker/detection/coco/mask.h"

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <utility>

#include "worker/detection/coco/spans.h"

namespace dslaunch::worker::coco {
namespace {

// The text form spends a character on five bits, lowest first.
constexpr int kFirstCharacter = '0';
constexpr int kGroupBits = 5;
constexpr int kGroupMask = 0x1f;
constexpr int kSignBit = 0x10;
constexpr int kMoreBit = 0x20;
/// From this run on, the text holds the difference from the run two back.
constexpr std::size_t kFirstDifference = 3;

}  // namespace

std::int64_t Mask::Area() const {
  std::int64_t area = 0;
  for (std::size_t i = 1; i < runs.size(); i += 2) area += runs[i];
  return area;
}

Box Mask::Bounds() const {
  std::int64_t left = width;
  std::int64_t right = -1;
  std::int64_t top = height;
  std::int64_t bottom = -1;
  for (SpanCursor span(*this); span.Next();) {
    const std::int64_t first_column = span.begin / height;
    const std::int64_t last_column = (span.end - 1) / height;
    const bool wraps = first_column != last_column;
    left = std::min(left, first_column);
    right = last_column;
    top = std::min(top, wraps ? 0 : span.begin % height);
    bottom = std::max(bottom, wraps ? height - 1 : (span.end - 1) % height);
  }
  if (right < 0) return {};
  return {static_cast<double>(left), static_cast<double>(top),
          static_cast<double>(right - left + 1), static_cast<double>(bottom - top + 1)};
}

std::vector<std::uint8_t> Mask::Pixels() const {
  std::vector<std::uint8_t> pixels(static_cast<std::size_t>(std::int64_t{width} * height));
  for (SpanCursor span(*this); span.Next();) {
    for (std::int64_t at = span.begin; at < span.end; ++at) {
      pixels[static_cast<std::size_t>(((at % height) * width) + (at / height))] = 1;
    }
  }
  return pixels;
}

Mask MaskFromPatch(const Patch& patch, int width, int height) {
  if (std::ssize(patch.pixels) != std::int64_t{patch.width} * patch.height) {
    throw std::invalid_argument("a patch's pixels do not match its size");
  }
  MaskBuilder builder(width, height);
  const int top = std::max(patch.y, 0);
  const int bottom = std::min(patch.y + patch.height, height);
  for (int x = std::max(patch.x, 0); x < std::min(patch.x + patch.width, width); ++x) {
    for (int y = top; y < bottom; ++y) {
      const std::int64_t source = (std::int64_t{y - patch.y} * patch.width) + (x - patch.x);
      if (patch.pixels[static_cast<std::size_t>(source)] == 0) continue;
      const std::int64_t at = (std::int64_t{x} * height) + y;
      builder.Add(at, at + 1);
    }
  }
  return std::move(builder).Finish();
}

std::int64_t SharedArea(const Mask& a, const Mask& b) {
  SpanCursor first(a);
  SpanCursor second(b);
  std::int64_t area = 0;
  for (bool more = first.Next() && second.Next(); more;) {
    area += std::max<std::int64_t>(
        std::min(first.end, second.end) - std::max(first.begin, second.begin), 0);
    more = first.end < second.end ? first.Next() : second.Next();
  }
  return area;
}

std::string CompressRuns(std::span<const std::uint32_t> runs) {
  std::string text;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    std::int64_t rest = std::int64_t{runs[i]} - (i >= kFirstDifference ? runs[i - 2] : 0);
    for (bool more = true; more;) {
      const auto group = static_cast<int>(rest & kGroupMask);
      rest >>= kGroupBits;
      more = rest != ((group & kSignBit) ? -1 : 0);
      text += static_cast<char>(kFirstCharacter + group + (more ? kMoreBit : 0));
    }
  }
  return text;
}

std::vector<std::uint32_t> ExpandRuns(std::string_view text) {
  std::vector<std::uint32_t> runs;
  runs.reserve(text.size());
  std::int64_t run = 0;
  int bits = 0;
  for (const char character : text) {
    const int code = static_cast<unsigned char>(character) - kFirstCharacter;
    if (code < 0 || code > (kMoreBit | kGroupMask)) {
      throw std::invalid_argument("it has a character outside '0' to 'o'");
    }
    if (bits > 32) throw std::invalid_argument("it has a run that is too long");
    run |= std::int64_t{code & kGroupMask} << bits;
    bits += kGroupBits;
    if (code & kMoreBit) continue;
    if (code & kSignBit) run -= std::int64_t{1} << bits;
    if (runs.size() >= kFirstDifference) run += runs[runs.size() - 2];
    if (!std::in_range<std::uint32_t>(run)) {
      throw std::invalid_argument("it has a run that is negative or too long");
    }
    runs.push_back(static_cast<std::uint32_t>(run));
    run = 0;
    bits = 0;
  }
  if (bits > 0) throw std::invalid_argument("it ends within a number");
  return runs;
}

}  // namespace dslaunch::worker::coco
