#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/model/placement/host.h"

// What we say to srun, and what its answers mean.

namespace dslaunch {

/// Gives the value of --nodelist: the names with commas between, or the path of a file of them.
using ListNodes = std::function<std::string(std::span<const std::string_view>)>;

/// Runs `agent_path agent` once on each node. `extra` follows our options, and so overrides them.
/// Hosts whose srun_options differ become the components of a heterogeneous step.
[[nodiscard]] std::vector<std::string> SrunArgv(std::span<const Host> hosts,
                                                std::span<const std::string> extra,
                                                const std::string& agent_path,
                                                const ListNodes& list_nodes);

/// `ours` without this machine's devices, and without the variables through which an allocation
/// or an outer step would give each agent one task's share of its node.
[[nodiscard]] Environment SrunEnvironment(Environment ours);

/// Keeps the latest of what srun and its tasks print, in bounded memory.
class SrunTranscript {
 public:
  /// Returns the nodes whose tasks these bytes report dead.
  std::vector<std::string> Add(std::string_view bytes);

  /// How that node's task ended and its last words, or else srun's own. Empty if neither spoke.
  [[nodiscard]] std::string Explain(std::string_view node) const;

 private:
  struct Death {
    std::uint32_t task = 0;
    std::string how;
  };

  std::optional<std::string> AddLine(std::string_view line);

  std::string unfinished_;
  std::string srun_last_line_;
  std::map<std::uint32_t, std::string> task_last_lines_;
  std::map<std::string, Death, std::less<>> deaths_;
};

}  // namespace dslaunch
