#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/agent/blocking_task.h"
#include "launcher/node/agent/health/built_in_checks.h"
#include "launcher/node/agent/health/health_command.h"
#include "launcher/node/agent/plan/node_plan.h"

namespace dslaunch {

/// Finds out whether this node is fit for ranks: first by the built-in checks, then by the user's.
class NodeHealth {
 public:
  using Done = std::function<void(const v1::Health&)>;

  struct Options {
    v1::NodeSetup setup;
    std::shared_ptr<const NodePlan> plan;
    std::string host;
    /// Another node could take its place, so a closer look is worth some time.
    bool is_thorough = false;
  };

  NodeHealth(boost::asio::io_context& io, Options options);

  /// Always answers, perhaps before it returns. A call during a check takes that check's answer.
  void Check(Done done);

 private:
  void OnBuiltIn(BuiltInFindings found);
  void RunCommand(v1::Health health);

  boost::asio::io_context* io_;
  Options options_;
  bool is_first_ = true;
  std::string gpu_failure_;  ///< It stands until the driver shows the GPU again.
  Done done_;
  std::optional<BlockingTask> built_in_;
  Timer built_in_deadline_;
  std::optional<HealthCommand> command_;
};

}  // namespace dslaunch
