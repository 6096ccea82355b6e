#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace dslaunch {

struct Gpu {
  std::string name;
  std::string uuid;         ///< "GPU-..."
  std::string pci_address;  ///< As sysfs spells it: "0000:3b:00.0".
  std::uint64_t memory_bytes = 0;
  std::optional<std::uint32_t> numa_node;
  std::string failure;  ///< Not empty if the driver counts this GPU but cannot reach it.
  bool is_amd = false;
  bool is_partitioned = false;         ///< In MIG mode, where only its instances can be used.
  std::vector<std::string> instances;  ///< "MIG-..."
};

/// What a process may use, given its affinity and its cgroup's quota.
struct CpuAllowance {
  std::uint32_t threads = 1;  ///< Hardware threads.
  std::uint32_t cores = 1;    ///< The physical cores that they belong to.
};

/// What one node has.
struct Hardware {
  std::vector<Gpu> gpus;  ///< In the driver's order, whatever CUDA_VISIBLE_DEVICES says.
  CpuAllowance cpus;
};

}  // namespace dslaunch
