#include "launcher/model/job/restart_budget.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace dslaunch {
namespace {

bool IsRanksOwn(const Failure& failure) {
  return failure.cause.kind() == v1::Cause::EXIT || failure.cause.kind() == v1::Cause::SIGNAL;
}

bool MayPassNextTime(const Failure& failure) {
  return IsRanksOwn(failure) || failure.is_of_node ||
         (failure.cause.kind() == v1::Cause::HANG && !failure.is_at_breakpoint);
}

}  // namespace

bool RestartBudget::Allows(const Failure& failure) const {
  return IsFree(failure) ||
         (MayPassNextTime(failure) && !IsFatal(failure) && used_ < policy_->max_restarts);
}

Duration RestartBudget::Spend(const Failure& failure, Clock::duration attempt_lasted) {
  if (IsFree(failure)) return {};
  ++used_;
  if (attempt_lasted >= kShortAttempt) next_pause_ = {};
  return std::exchange(next_pause_, std::clamp(next_pause_ * 2, kFirstPause, kLongestPause));
}

std::string RestartBudget::DescribeRestart(const Failure& failure) const {
  return IsFree(failure) ? "restarting"
                         : fmt::format("restart {} of {}", used_, policy_->max_restarts);
}

std::string RestartBudget::DescribeRefusal(const Failure& failure) const {
  if (policy_->max_restarts == 0 || !MayPassNextTime(failure) || Allows(failure)) return {};
  if (IsFatal(failure)) {
    return fmt::format("not restarted: status {} is fatal (--no-restart-on)", failure.exit_code);
  }
  return fmt::format("restarts: {0} of {0} used (--max-restarts)", used_);
}

bool RestartBudget::IsFree(const Failure& failure) const {
  return failure.cause.kind() == v1::Cause::RESIZE ||
         (failure.is_of_node && policy_->outlives_nodes);
}

bool RestartBudget::IsFatal(const Failure& failure) const {
  const std::vector<int>& fatal = policy_->fatal_exit_codes;
  return std::ranges::find(fatal, failure.exit_code) != fatal.end();
}

}  // namespace dslaunch
