#pragma once

#include <string>
#include <variant>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/model/job/attempt_state.h"

// What a Job asks its owner to do.
namespace dslaunch::action {

/// Choose the master's address and port, and answer with rendezvous_found or faults. It
/// replaces any earlier search.
struct FindRendezvous {
  std::uint64_t search;
  std::vector<Member> members;
};

struct StartRanks {
  Attempt attempt;
  std::vector<Member> members;
};

struct StopRanks {
  std::vector<NodeId> nodes;
  int signal;
  bool wants_last_lines;
};

/// Collect the ranks' stacks and records, and answer with stacks_read.
struct ReadStacks {
  Attempt attempt;
  v1::Survey::Kind kind;
};

/// Dismiss the node's agent if it can hear, and never listen to that agent again.
struct DropNode {
  NodeId node;
};

/// Start a new agent on a node that was dropped. Answer with its Ready, or with a fault.
struct RetryNode {
  NodeId node;
};

/// Have the nodes check themselves. Each answers with Health, under the question's number.
struct CheckNodes {
  std::uint64_t question;
  std::vector<NodeId> nodes;
  /// If they are running this attempt, they say only whether they would start ranks again.
  Attempt running = 0;
};

struct Say {
  std::string text;
};

struct Warn {
  std::string text;
};

struct AnnounceStall {
  std::string text;
};

struct AnnounceRestart {
  v1::AttemptReport attempt;  ///< The one that has ended.
  std::string next;           ///< "restart 2 of 3 in 1 s"
};

struct HintAtSilence {
  Duration silence;
};

/// The report is final. Always the last action.
struct Finish {};

using Action =
    std::variant<FindRendezvous, StartRanks, StopRanks, ReadStacks, DropNode, RetryNode, CheckNodes,
                 Say, Warn, AnnounceStall, AnnounceRestart, HintAtSilence, Finish>;
using List = std::vector<Action>;

}  // namespace dslaunch::action
