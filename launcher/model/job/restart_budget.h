#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "launcher/model/job/failure.h"
#include "launcher/model/job/policy.h"

namespace dslaunch {

/// Says which failures are followed by another attempt, and how soon.
class RestartBudget {
 public:
  /// An attempt shorter than this failed "at once", and from the second such in a row the pause
  /// doubles.
  static constexpr Duration kShortAttempt = std::chrono::seconds(20);
  static constexpr Duration kFirstPause{500};
  static constexpr Duration kLongestPause = std::chrono::seconds(30);

  explicit RestartBudget(const JobPolicy& policy) : policy_(&policy) {}

  [[nodiscard]] bool Allows(const Failure& failure) const;

  /// Accounts for a restart, and returns the pause before it.
  [[nodiscard]] Duration Spend(const Failure& failure, Clock::duration attempt_lasted);

  /// "restart 2 of 3", for the failure that was just spent on.
  [[nodiscard]] std::string DescribeRestart(const Failure& failure) const;

  /// Why the user's restarts did not save the job. Empty if there is nothing to say.
  [[nodiscard]] std::string DescribeRefusal(const Failure& failure) const;

 private:
  [[nodiscard]] bool IsFree(const Failure& failure) const;
  [[nodiscard]] bool IsFatal(const Failure& failure) const;

  const JobPolicy* policy_;
  std::uint32_t used_ = 0;
  Duration next_pause_{};
};

}  // namespace dslaunch
