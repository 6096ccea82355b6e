#pragma once

#include <stdexcept>
#include <string>

namespace dslaunch {

/// Why a node cannot run its ranks. The text does not name the node.
class NodeProblem : public std::runtime_error {
 public:
  NodeProblem(int exit_status, const std::string& text)
      : std::runtime_error(text), exit_status_(exit_status) {}

  /// 2 if the flags ask for what the node lacks, 126 or 127 for the program, else 125.
  [[nodiscard]] int ExitStatus() const { return exit_status_; }

 private:
  int exit_status_;
};

}  // namespace dslaunch
