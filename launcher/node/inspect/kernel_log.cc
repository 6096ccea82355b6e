#include "launcher/node/inspect/kernel_log.h"

#include <sys/stat.h>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// Programs can write to the log too, but not with the kernel's priorities.
bool IsKernelsOwn(std::string_view record) {
  constexpr int kFirstUserPriority = 8;
  const auto priority = ParseNumber<int>(record.substr(0, record.find(',')));
  return priority && *priority < kFirstUserPriority;
}

}  // namespace

std::optional<OomKill> ParseOomKill(std::string_view record) {
  // "3,812,5021,-;Memory cgroup out of memory: Killed process 41 (python) total-vm:..."
  constexpr std::string_view kKilled = "Killed process ";
  const std::size_t killed = record.find(kKilled);
  if (!IsKernelsOwn(record) || killed == std::string_view::npos) return std::nullopt;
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

std::optional<Xid> ParseXid(std::string_view record) {
  // "4,90,5021,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=...". Old drivers leave out "PCI:", and a MIG
  // instance adds " GPU-I:05" to the address.
  constexpr std::string_view kOpening = ";NVRM: Xid (";
  constexpr std::string_view kBus = "PCI:";
  constexpr std::string_view kClosing = "): ";
  const std::size_t opening = record.find(';');
  if (!IsKernelsOwn(record) || opening == std::string_view::npos ||
      !record.substr(opening).starts_with(kOpening)) {
    return std::nullopt;
  }
  std::string_view rest = record.substr(opening + kOpening.size());
  if (rest.starts_with(kBus)) rest.remove_prefix(kBus.size());
  const std::size_t closing = rest.find(kClosing);
  if (closing == std::string_view::npos) return std::nullopt;
  const std::string_view address = rest.substr(0, rest.find_first_of(" .)"));
  rest.remove_prefix(closing + kClosing.size());
  const auto code = ParseNumber<std::uint32_t>(rest.substr(0, rest.find(',')));
  if (!code) return std::nullopt;
  return Xid{.code = *code,
             .pci_address = std::string(address) + ".0",
             .text = std::string(Trim(record.substr(opening + 1)))};
}

bool HasHostPids(const std::filesystem::path& root) {
  constexpr ino_t kFirstPidNamespace = 0xEFFFFFFC;
  struct stat pids{};
  return ::stat((root / "proc/self/ns/pid").c_str(), &pids) != 0 ||
         pids.st_ino == kFirstPidNamespace;
}

}  // namespace dslaunch
