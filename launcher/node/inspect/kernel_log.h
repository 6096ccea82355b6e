#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace dslaunch {

/// A process that the kernel killed for lack of memory.
struct OomKill {
  pid_t pid = 0;
  std::string name;
  bool by_cgroup_limit = false;  ///< Otherwise the whole node had none left.
};

/// An error that NVIDIA's driver reports of a GPU.
struct Xid {
  std::uint32_t code = 0;
  std::string pci_address;  ///< As sysfs spells it: "0000:3b:00.0".
  std::string text;
};

/// Both read one record of /dev/kmsg.
[[nodiscard]] std::optional<OomKill> ParseOomKill(std::string_view record);
[[nodiscard]] std::optional<Xid> ParseXid(std::string_view record);

/// Whether the pids that the kernel and its drivers report are ours, as they are not in a
/// container.
[[nodiscard]] bool HasHostPids(const std::filesystem::path& root = "/");

}  // namespace dslaunch
