#include "launcher/node/inspect/kernel_log.h"

#include "launcher/base/text.h"

namespace dslaunch {

std::optional<OomKill> ParseOomKill(std::string_view record) {
  // "3,812,5021,-;Memory cgroup out of memory: Killed process 41 (python) total-vm:..."
  constexpr std::string_view kKilled = "Killed process ";
  constexpr int kFirstUserPriority = 8;
  const auto priority = ParseNumber<int>(record.substr(0, record.find(',')));
  const std::size_t killed = record.find(kKilled);
  if (!priority || *priority >= kFirstUserPriority || killed == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view rest = record.substr(killed + kKilled.size());
  const std::size_t open = rest.find(" (");
  const std::size_t close = rest.find(") total-vm:", open);
  const auto pid = ParseNumber<pid_t>(rest.substr(0, open));
  if (!pid || close == std::string_view::npos) return std::nullopt;
  return OomKill{
      .pid = *pid,
      .name = std::string(rest.substr(open + 2, close - open - 2)),
      .by_cgroup_limit = record.substr(0, killed).find("cgroup") != std::string_view::npos};
}

}  // namespace dslaunch
