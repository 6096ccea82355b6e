#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Why a job did not succeed, and the status that it exits with.
struct Failure {
  v1::Cause cause;
  int exit_code = 0;
  bool is_of_node = false;  ///< The node is lost, or cannot take part.
  /// The rank that a fault of its node's GPUs or driver showed in. The cause then names no rank.
  std::optional<Rank> rank_on_faulty_node;
  bool is_at_breakpoint = false;  ///< Ranks gave up on one that is in the debugger.
  int outside_signal = 0;         ///< The signal behind it, if someone else may have sent one.
  Clock::time_point noticed_at;

  [[nodiscard]] v1::Report::Status Status() const;

  /// Adds to the message, unless `line` is empty.
  void AddLine(const std::string& line);
};

/// A node that cannot take part.
struct NodeFault {
  std::string host;
  std::string reason;
  int exit_code = 0;
  bool is_lost = false;             ///< As opposed to reachable, and saying what is wrong.
  Clock::time_point ranks_gone_at;  ///< By when it is certain that none of its ranks runs.
  bool may_return = false;          ///< Another agent can be started there.
};

[[nodiscard]] Failure MakeFailure(v1::Cause::Kind kind, int exit_code, const std::string& message);

[[nodiscard]] Failure RankFailure(const v1::RankReport& rank, const v1::RankEnded& end);

/// For a rank that had raised an exception, and was stopped before it got as far as exiting.
[[nodiscard]] Failure UnfinishedFailure(const v1::RankReport& rank, const v1::RankEnded& end);

/// For a rank that was stopped after a hang or a victim's failure, the `symptom`. Nothing unless
/// its node has a fault that explains that.
[[nodiscard]] std::optional<Failure> TraceToNode(const Failure& symptom, const v1::RankReport& rank,
                                                 const v1::RankEnded& end);

/// For a node that fails while the job runs.
[[nodiscard]] Failure NodeFailure(const NodeFault& fault);

/// Lists every fault, with nodes that share one on the same line.
[[nodiscard]] Failure StartFailure(const std::map<NodeId, NodeFault>& faults,
                                   std::size_t node_count);

/// `who` was told to stop.
[[nodiscard]] Failure Cancellation(const std::string& who, int signal);

/// For work that still goes on `timeout` after the ranks have succeeded.
[[nodiscard]] Failure BackgroundFailure(Duration timeout);

[[nodiscard]] Failure StdoutFailure(int error);

/// The report of a job that ended before any rank started.
[[nodiscard]] v1::Report ReportOf(const Failure& failure);

/// "a, b, c and 5 more".
[[nodiscard]] std::string ListHosts(const std::vector<std::string>& hosts, std::size_t most);

}  // namespace dslaunch
