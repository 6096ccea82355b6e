#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/node/collectives/plain_data.h"

namespace dslaunch {

enum class RecordedBackend : std::uint8_t { kGloo, kNccl };

inline constexpr std::size_t kMostCallsOfAKind = 4;  ///< Done, or not done.
inline constexpr std::size_t kMostCallFrames = 32;

/// What a dump does not show.
struct Ending {
  bool has_failed = false;
  const Plain* failed_entry = nullptr;  ///< Gloo retires it like any other.
};

/// Sets `calls` and `last_called` from a group's entries in a dump, oldest first.
void AddCalls(std::span<const Plain* const> entries, RecordedBackend backend, const Ending& ending,
              v1::GroupRecord& group);

/// The start of a name or path in a dump.
[[nodiscard]] std::string_view ClippedText(const Plain& value);

}  // namespace dslaunch
