#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/node/agent/plan/node_plan.h"

namespace dslaunch {

/// In hex. A file that cannot be read counts as empty.
[[nodiscard]] std::string Sha256Of(const std::filesystem::path& path);

/// All of a file. Empty if it cannot be read.
[[nodiscard]] std::string ContentOf(const std::filesystem::path& path);

/// True too if it is gone.
[[nodiscard]] bool HasChangedSince(const std::string& path, std::int64_t unix_us);

/// What a node can tell of the job's code without running it: the directory, its commit, and the
/// user's program or script. A program or shell script cannot run from a copy, as it finds its
/// files and libraries by its own path.
class LaunchedProgram {
 public:
  /// Runs git and reads files, so it may block.
  LaunchedProgram(const v1::NodeSetup& setup, const NodePlan& plan);

  /// For a node that came late: a file that was changed after the job's launch is held to what
  /// rank 0's node found. An older one may be this node's own build.
  void Adopt(const v1::RestartKit& kit);

  /// Throws NodeProblem, which names the file. A script may change if `copies` has it.
  void RequireUnchanged(const std::filesystem::path& copies) const;

  [[nodiscard]] const v1::LaunchedCode& Record() const { return record_; }
  [[nodiscard]] std::int64_t LaunchedAtUs() const { return launched_at_us_; }
  /// Only the interpreter itself is safe to start a second time.
  [[nodiscard]] bool IsPython() const { return is_meant_as_python_ && is_binary_; }
  [[nodiscard]] bool IsWrappedPython() const { return is_meant_as_python_ && !is_binary_; }

 private:
  std::int64_t launched_at_us_;
  bool is_meant_as_python_ = false;
  bool is_binary_ = false;
  v1::LaunchedCode record_;
  std::vector<std::string> stamps_;  ///< By file, so that only a touched one is read again.
};

}  // namespace dslaunch
