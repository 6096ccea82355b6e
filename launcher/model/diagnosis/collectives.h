#pragma once

#include <optional>
#include <vector>

#include "launcher/model/diagnosis/evidence.h"

namespace dslaunch {

/// Follows who waits for whom in the ranks' records, across process groups. Nothing if no record
/// shows a collective that is unfinished, or the stacks can tell more.
[[nodiscard]] std::optional<Finding> FindByRecords(const Evidence& evidence);

/// The ranks that have called a collective which has not finished, ascending.
[[nodiscard]] std::vector<Rank> RanksWithOpenCalls(const std::vector<v1::RankRecord>& records);

/// Calls that a healthy program may leave open, such as sends and receives, do not count.
[[nodiscard]] bool HasOpenCollective(const std::vector<v1::RankRecord>& records);

}  // namespace dslaunch
