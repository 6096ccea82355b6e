#pragma once

#include <map>
#include <string>
#include <vector>

#include "launcher/model/diagnosis/evidence.h"

namespace dslaunch {

/// A group's oldest collective that some rank has not finished, or an unmatched send or receive.
/// It points into the evidence, and its lists of ranks are ascending.
struct StuckCall {
  const v1::GroupRecord* group = nullptr;
  const v1::Collective* call = nullptr;  ///< As one of those that wait has made it.
  std::vector<Rank> waiting;
  std::vector<Rank> absent;      ///< Their records show that they have not called it.
  std::vector<Rank> unrecorded;  ///< Members that have no record.
  /// Those that have called it, by what they called. More than one entry cannot work.
  std::map<std::string, std::vector<Rank>> callers;
};

[[nodiscard]] std::vector<StuckCall> FindStuckCalls(const Evidence& evidence);

}  // namespace dslaunch
