#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/placement/hardware.h"
#include "launcher/model/placement/rank_setup.h"
#include "launcher/node/devices/binding.h"
#include "launcher/node/devices/node_problem.h"

namespace dslaunch {

/// Everything that one rank is started with.
struct RankCommand {
  std::string executable;
  std::vector<std::string> argv;
  Environment variables;                    ///< On top of NodePlan::BaseEnvironment.
  std::vector<std::uint32_t> cpus;          ///< OS numbers to bind to; empty for no binding.
  std::vector<std::uint32_t> memory_nodes;  ///< NUMA nodes to allocate from; empty for any.
};

/// Holds a node's setup against this machine: its folder, program, GPUs and cores.
class NodePlan {
 public:
  /// Enters the working directory. Throws NodeProblem.
  NodePlan(v1::NodeSetup setup, Environment inherited);

  [[nodiscard]] std::uint32_t RankCount() const { return devices_.rank_count; }

  /// What the user should hear, in words that do not name the node, so that equal ones merge.
  [[nodiscard]] const std::vector<std::string>& Notices() const { return devices_.notices; }

  [[nodiscard]] const std::string& Executable() const { return executable_; }

  /// What all of this node's ranks inherit.
  [[nodiscard]] const Environment& BaseEnvironment() const { return environment_; }

  /// All of the node's. Empty also if the plan had no need to ask the driver.
  [[nodiscard]] const std::vector<Gpu>& Gpus() const { return hardware_.gpus; }

  [[nodiscard]] const Devices& ChosenDevices() const { return devices_; }

  /// For the node's `index`th rank. The agent adds DSLAUNCH_SOCKET and TORCHELASTIC_ERROR_FILE.
  [[nodiscard]] RankCommand CommandFor(const v1::Assignment& assignment, std::uint32_t index) const;

 private:
  void PlanBinding();
  [[nodiscard]] CpuShare ShareFor(const NodeContext& node, std::uint32_t index) const;

  v1::NodeSetup setup_;
  Environment environment_;
  std::string executable_;
  Hardware hardware_;
  Devices devices_;
  CpuLayout layout_;
  std::vector<CpuShare> shares_;  ///< By local rank; empty for no binding.
};

}  // namespace dslaunch
