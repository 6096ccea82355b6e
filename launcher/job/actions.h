#pragma once

#include <string>
#include <variant>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/job/attempt_state.h"

// What a Job asks its owner to do.
namespace dslaunch::action {

/// Choose the master's address and port, and answer with OnRendezvousFound or OnNodeFault.
struct FindRendezvous {
  Attempt attempt;
  std::vector<Member> members;
};

struct StartRanks {
  Attempt attempt;
  std::vector<Member> members;
};

struct StopRanks {
  Attempt attempt;
  std::vector<NodeId> nodes;
  int signal;
};

/// Dismiss the node if it can hear, and never listen to it again.
struct DropNode {
  NodeId node;
};

struct Announce {
  std::string text;
  bool is_warning = false;
};

/// The report is final. Always the last action.
struct Finish {};

using Action = std::variant<FindRendezvous, StartRanks, StopRanks, DropNode, Announce, Finish>;

}  // namespace dslaunch::action
