#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "dslaunch/v1/setup.pb.h"
#include "launcher/base/types.h"
#include "launcher/model/placement/devices.h"

namespace dslaunch {

/// What decides the command and variables of a node's ranks. A view: it owns nothing.
struct NodeContext {
  const v1::NodeSetup& setup;
  const v1::Assignment& assignment;
  const Devices& devices;
  const Environment& environment;  ///< The node's, after the setup's variables.
  std::uint32_t cores = 1;         ///< CpuAllowance::cores
};

/// LOCAL_RANK of the node's `index`th rank, before --virtual-local-rank hides it.
[[nodiscard]] std::uint32_t LocalRank(const NodeContext& node, std::uint32_t index);

/// What that rank gets on top of the node's environment.
[[nodiscard]] Environment RankVariables(const NodeContext& node, std::uint32_t index);

/// Its command line. The first word, the program or Python, has not been looked up.
[[nodiscard]] std::vector<std::string> RankArgv(const NodeContext& node, std::uint32_t index);

/// The program's kind, never BY_NAME.
[[nodiscard]] v1::Program::Kind KindOf(const v1::Program& program);

/// Names the Python that dslaunch was installed for, or run by. No rank inherits it.
inline constexpr const char* kOwnPythonVariable = "DSLAUNCH_OWN_PYTHON";

/// PYTHON_EXEC, else our own Python, else "python3".
[[nodiscard]] std::string PythonName(const Environment& environment);

}  // namespace dslaunch
