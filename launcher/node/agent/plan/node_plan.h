#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"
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
  NodePlan(const NodePlan&) = delete;
  NodePlan& operator=(const NodePlan&) = delete;
  ~NodePlan();

  [[nodiscard]] std::uint32_t RankCount() const;

  /// What the user should hear, in words that do not name the node, so that equal ones merge.
  [[nodiscard]] const std::vector<std::string>& Notices() const;

  /// What all of this node's ranks inherit.
  [[nodiscard]] const Environment& BaseEnvironment() const;

  /// For the node's `index`th rank. The agent adds DSLAUNCH_SOCKET and TORCHELASTIC_ERROR_FILE.
  [[nodiscard]] RankCommand CommandFor(const v1::Assignment& assignment, std::uint32_t index) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
