#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/wire/frames/size_prefix.h"

/// The frames between libdslaunch and its agent. Both ends are on one machine, so numbers are in
/// its own byte order:
///
///   u32 size of the rest | u8 version | u8 code | i64 number | i64 timeout_ms | fields
///
/// Each field is a u32 size and that many bytes. A connection opens with kHello, and carries one
/// request at a time. Readers ignore fields past those they know.
namespace dslaunch::rank_frame {

inline constexpr std::uint8_t kVersion = 1;

/// Room for a compare-and-set of two largest values.
inline constexpr std::size_t kMaxFrameSize = 33U << 20U;
inline constexpr std::size_t kMaxMetrics = 64;

/// A request's code. A reply's is a dslaunch_status, and a failure's one field is its text.
enum class Operation : std::uint8_t {
  kHello = 1,       ///< number: rank; fields: attempt. Reply: the fields of HelloField.
  kProgress = 2,    ///< number: step; fields: name, double, name, double... No reply.
  kSet = 3,         ///< fields: key, value
  kGet = 4,         ///< fields: key. Reply: value.
  kWait = 5,        ///< fields: keys
  kAdd = 6,         ///< number: amount; fields: key. Reply number: the total.
  kCompareSet = 7,  ///< fields: key, expected, desired. Reply number: swapped; fields: value.
  kDelete = 8,      ///< fields: key. Reply number: existed.
  kCountKeys = 9,   ///< Reply number: the count.
  kBarrier = 10,    ///< fields: name
  kBroadcast = 11,  ///< number: root; fields: name, and the root's data. Reply: the data.
};

/// The reply to kHello; numbers are decimal text.
enum HelloField : std::uint8_t {
  kWorldSize,
  kLocalRank,
  kLocalWorldSize,
  kNodeRank,
  kNodeCount,
  kOutputIsTerminal,
  kJobId,
  kHost,
  kHelloFieldCount,
};

struct Frame {
  std::uint8_t code = 0;
  std::int64_t number = 0;
  std::int64_t timeout_ms = 0;
  std::vector<std::string> fields;

  bool operator==(const Frame&) const = default;
};

/// With its size prefix.
[[nodiscard]] std::string Encode(const Frame& frame);

/// Nothing if the body is malformed or of another version.
[[nodiscard]] std::optional<Frame> Decode(std::string_view body);

}  // namespace dslaunch::rank_frame
