#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/model/description/job_description.h"
#include "launcher/model/job/attempt_state.h"

namespace dslaunch {

/// Nothing if the job cannot restart.
[[nodiscard]] std::optional<v1::RestartOptions> RestartOptionsOf(const JobDescription& job);

/// Passes the RestartKit of rank 0's node on to the nodes that have yet to run ranks.
class KitRelay {
 public:
  explicit KitRelay(std::function<void(NodeId, v1::FromCoordinator)> send)
      : send_(std::move(send)) {}

  void OnReady(NodeId node);
  void OnStart(const std::vector<Member>& members);
  void OnKit(v1::RestartKit part);

 private:
  void Send(NodeId node, const v1::RestartKit& kit) const;

  std::function<void(NodeId, v1::FromCoordinator)> send_;
  v1::RestartKit kit_;
  std::set<std::string> copied_;  ///< The paths of its sources.
  std::set<NodeId> spares_;
};

}  // namespace dslaunch
