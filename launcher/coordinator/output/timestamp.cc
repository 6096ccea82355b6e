#include "launcher/coordinator/output/timestamp.h"

#include <fmt/format.h>

#include <ctime>

namespace dslaunch {
namespace {

std::string Format(WallTime time, decltype(::gmtime_r)* split) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t count = second.time_since_epoch().count();
  std::tm parts{};
  split(&count, &parts);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}", parts.tm_year + 1900,
                     parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                     std::chrono::floor<Duration>(time - second).count());
}

}  // namespace

std::string LocalTimestamp(WallTime time) { return Format(time, ::localtime_r); }

std::string UtcTimestamp(WallTime time) { return Format(time, ::gmtime_r) + 'Z'; }

}  // namespace dslaunch
