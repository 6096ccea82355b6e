#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"
#include "launcher/node/collectives/recorders.h"

namespace dslaunch {

/// Times the first and the latest step of a node's ranks in one attempt. The times are those of
/// the steps themselves, however seldom they are sent.
class StepMeter {
 public:
  void NoteProgress(Rank rank, const v1::Progress& progress);

  [[nodiscard]] v1::Steps Measure(std::span<const Recorders::BackwardPasses> passes) const;

 private:
  Clock::time_point started_at_ = Clock::now();
  std::map<Rank, v1::Steps::Span> reported_;
};

}  // namespace dslaunch
