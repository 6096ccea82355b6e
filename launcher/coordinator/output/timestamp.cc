#include "launcher/coordinator/output/timestamp.h"

#include <fmt/chrono.h>

#include <ctime>

namespace dslaunch {
namespace {

std::string Format(WallTime time, decltype(::gmtime_r)* split) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t count = second.time_since_epoch().count();
  std::tm parts{};
  split(&count, &parts);
  return fmt::format("{:%FT%T}.{:03}", parts, std::chrono::floor<Duration>(time - second).count());
}

}  // namespace

std::string LocalTimestamp(WallTime time) { return Format(time, ::localtime_r); }

std::string UtcTimestamp(WallTime time) { return Format(time, ::gmtime_r) + 'Z'; }

}  // namespace dslaunch
