#include "worker/engine/tensorboard.h"

#include <crc32c/crc32c.h>

#include <bit>

namespace dslaunch::worker::tensorboard {
namespace {

// Field numbers of event.proto and summary.proto.
constexpr unsigned kEventWallTime = 1;
constexpr unsigned kEventStep = 2;
constexpr unsigned kEventFileVersion = 3;
constexpr unsigned kEventSummary = 5;
constexpr unsigned kEventSessionLog = 7;
constexpr unsigned kSessionLogStatus = 1;
constexpr unsigned kSummaryValue = 1;
constexpr unsigned kValueTag = 1;
constexpr unsigned kValueSimple = 2;
constexpr unsigned kStatusStart = 1;

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string Varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string Field(unsigned number, std::uint64_t value) {
  return Varint(number << 3U) + Varint(value);
}
std::string Field(unsigned number, double value) {
  return Varint((number << 3U) | 1U) + BytesOf(value);
}
std::string Field(unsigned number, float value) {
  return Varint((number << 3U) | 5U) + BytesOf(value);
}
std::string Field(unsigned number, const std::string& bytes) {
  return Varint((number << 3U) | 2U) + Varint(bytes.size()) + bytes;
}

std::string WithChecksum(const std::string& bytes) {
  return bytes + BytesOf<std::uint32_t>(std::rotr(crc32c::Crc32c(bytes), 15) + 0xa282ead8U);
}

std::string Event(double unix_seconds, std::int64_t step, const std::string& content) {
  const std::string event = Field(kEventWallTime, unix_seconds) +
                            Field(kEventStep, static_cast<std::uint64_t>(step)) + content;
  return WithChecksum(BytesOf<std::uint64_t>(event.size())) + WithChecksum(event);
}

}  // namespace

std::string Opening(double unix_seconds, std::int64_t step) {
  const std::string start = Field(kSessionLogStatus, std::uint64_t{kStatusStart});
  return Event(unix_seconds, 0, Field(kEventFileVersion, "brain.Event:2")) +
         Event(unix_seconds, step, Field(kEventSessionLog, start));
}

std::string Scalars(double unix_seconds, std::int64_t step, std::span<const Metric> metrics) {
  std::string summary;
  for (const Metric& metric : metrics) {
    summary += Field(kSummaryValue, Field(kValueTag, metric.name) +
                                        Field(kValueSimple, static_cast<float>(metric.value)));
  }
  return Event(unix_seconds, step, Field(kEventSummary, summary));
}

}  // namespace dslaunch::worker::tensorboard
