#pragma once

#include <google/protobuf/message_lite.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

// Messages behind their size, as FrameSocket sends them and log files hold them.

namespace dslaunch {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::size_t kFramePrefixSize = sizeof(std::uint32_t);

[[nodiscard]] inline std::string Framed(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<std::uint32_t>(message.ByteSizeLong());
  std::string frame(kFramePrefixSize, '\0');
  std::memcpy(frame.data(), &size, sizeof size);
  static_cast<void>(message.AppendToString(&frame));
  return frame;
}

/// `frame` holds at least the prefix.
[[nodiscard]] inline std::size_t FrameBodySize(std::string_view frame) {
  std::uint32_t size = 0;
  std::memcpy(&size, frame.data(), sizeof size);
  return size;
}

}  // namespace dslaunch
