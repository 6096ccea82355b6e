#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

// A frame is a body behind its size. Unix sockets carry frames, and a job's log.N files hold them.

namespace dslaunch {

static_assert(std::endian::native == std::endian::little, "other machines read those files");

inline constexpr std::size_t kSizePrefix = sizeof(std::uint32_t);

/// Overwrites the first kSizePrefix bytes with the size of the rest.
inline void FillSizePrefix(std::string& frame) {
  const auto size = static_cast<std::uint32_t>(frame.size() - kSizePrefix);
  std::memcpy(frame.data(), &size, sizeof size);
}

/// `frame` holds at least the prefix.
[[nodiscard]] inline std::size_t BodySize(std::string_view frame) {
  std::uint32_t size = 0;
  std::memcpy(&size, frame.data(), sizeof size);
  return size;
}

/// A template, because libdslaunch includes this file and does without Protobuf.
template <typename Message>
[[nodiscard]] std::string Framed(const Message& message) {
  std::string frame(kSizePrefix, '\0');
  static_cast<void>(message.AppendToString(&frame));
  FillSizePrefix(frame);
  return frame;
}

}  // namespace dslaunch
