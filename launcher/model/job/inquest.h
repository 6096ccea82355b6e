#pragma once

#include <map>
#include <optional>
#include <vector>

#include "launcher/model/diagnosis/stacks.h"
#include "launcher/model/job/attempt_state.h"

namespace dslaunch {

/// Adds the diagnosis to the failure, and makes it about the odd rank, or about none.
void Attribute(Failure& failure, const Diagnosis& diagnosis, const AttemptState& attempt);

/// Finds the cause of an attempt in which only victims have failed, as when NCCL's watchdog aborts
/// every rank but the one that never arrived.
class Inquest {
 public:
  void Hear(const v1::RankEnded& end);
  /// The ranks that still ran, just before they were stopped.
  void See(const v1::Surveyed& survivors) { survivors_ = survivors; }

  /// For an attempt that is over. `earlier` is from the stall that led to its end, if that was
  /// seen.
  [[nodiscard]] Failure Conclude(const AttemptState& attempt,
                                 const std::optional<Diagnosis>& earlier) const;

 private:
  [[nodiscard]] Evidence Gather(const AttemptState& attempt) const;

  v1::Surveyed survivors_;
  std::vector<Rank> victims_;
  std::map<Rank, google::protobuf::RepeatedPtrField<std::string>> last_lines_;  ///< Of the others.
  std::map<Rank, v1::RankRecord> last_records_;
  std::vector<v1::RankRecord> watchdog_records_;
};

}  // namespace dslaunch
