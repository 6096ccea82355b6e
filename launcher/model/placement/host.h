#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dslaunch {

/// One node, as the user named it.
struct Host {
  std::string name;  ///< A name, an ssh alias or an address (IPv6 without brackets).
  std::string user;  ///< Empty for ssh's default.
  std::optional<std::uint16_t> port;   ///< Of its sshd or daemon.
  std::optional<std::uint32_t> slots;  ///< Unset means its GPUs, or one rank.
  /// From --include and --exclude, ascending. At most one is not empty.
  std::vector<std::uint32_t> included_slots;
  std::vector<std::uint32_t> excluded_slots;
  std::vector<std::string> srun_options;  ///< What asks Slurm for its share of the allocation.

  bool operator==(const Host&) const = default;
};

}  // namespace dslaunch
