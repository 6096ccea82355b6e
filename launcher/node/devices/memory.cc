#include "launcher/node/devices/memory.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "launcher/base/proc.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/node/devices/cgroups.h"

namespace dslaunch {
namespace {

std::uint64_t AmountAfter(std::string_view text, std::string_view key) {
  const std::string_view value = ValueAfter(text, key);
  return ParseNumber<std::uint64_t>(value.substr(0, value.find(' '))).value_or(0);
}

}  // namespace

MemoryRoom MeasureMemory(const std::filesystem::path& root) {
  const std::string machine = ReadSystemFile(root / "proc/meminfo");
  MemoryRoom room{.total = AmountAfter(machine, "MemTotal:") * 1024,
                  .available = AmountAfter(machine, "MemAvailable:") * 1024};
  for (const auto& [folder, is_v2] : OwnCgroups("memory", root)) {
    const auto limit = ParseNumber<std::uint64_t>(
        ReadSystemFile(folder / (is_v2 ? "memory.max" : "memory.limit_in_bytes")));
    if (!limit) continue;
    const std::uint64_t used = AmountAfter(
        ReadSystemFile(folder / (is_v2 ? "memory.current" : "memory.usage_in_bytes")), "");
    const std::string parts = ReadSystemFile(folder / "memory.stat");
    const std::string prefix = is_v2 ? "" : "total_";
    const std::uint64_t cached =
        AmountAfter(parts, prefix + "active_file ") + AmountAfter(parts, prefix + "inactive_file ");
    const std::uint64_t available = *limit - std::min(*limit, used - std::min(used, cached));
    if (available < room.available) room = {.total = *limit, .available = available};
  }
  return room;
}

}  // namespace dslaunch
