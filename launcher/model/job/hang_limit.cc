#include "launcher/model/job/hang_limit.h"

#include <fmt/format.h>

#include "launcher/base/text.h"

namespace dslaunch {

std::string HangLimit::Describe() const {
  return fmt::format("hung: {} for {} ({})", what, FormatDuration(length), flag);
}

std::optional<HangLimit> FindHangLimit(const JobPolicy& policy, const Rhythm& rhythm,
                                       const StallWatch& stalls) {
  const Rhythm::Stage stage = rhythm.CurrentStage();
  if (stage == Rhythm::Stage::kStartUp && policy.start_up_timeout) {
    return HangLimit{rhythm.StageSince(), *policy.start_up_timeout,
                     "no rank has called a collective or reported progress",
                     "--hang-timeout-startup"};
  }
  if (stage == Rhythm::Stage::kFirstStep && policy.first_step_timeout) {
    return HangLimit{rhythm.StageSince(), *policy.first_step_timeout,
                     "the ranks have met but not begun to step", "--hang-timeout-first-step"};
  }
  if (!policy.hang_timeout) return std::nullopt;
  // A program may need its peers only now and then, so collectives are its steps only while some
  // rank waits in one.
  if (rhythm.ReportsProgress() || (stage != Rhythm::Stage::kStartUp && stalls.SeesRanksWait())) {
    return HangLimit{rhythm.LastBeat(), *policy.hang_timeout, "no rank has made a step",
                     "--hang-timeout"};
  }
  return HangLimit{rhythm.LastSign(), *policy.hang_timeout,
                   "no rank has printed or reported progress", "--hang-timeout"};
}

}  // namespace dslaunch
