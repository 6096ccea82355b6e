#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// What the user has asked of a Job.
struct JobPolicy {
  std::optional<Duration> timeout;
  std::optional<Duration> hang_timeout;
  /// Each limits that stage of an attempt, in place of the hang timeout.
  std::optional<Duration> start_up_timeout;
  std::optional<Duration> first_step_timeout;
  Duration shutdown_timeout{};
  /// How long work may go on in the background once every rank has succeeded.
  Duration background_timeout{};
  /// How long a job with too few nodes waits for more to join.
  Duration start_timeout{};
  /// How long a job with enough nodes waits for the rest, before its first attempt.
  Duration last_call{};
  /// How long a node's ranks can outlive its last word with us.
  Duration lease{};

  std::uint32_t min_nodes = 1;
  std::uint32_t max_nodes = 1;
  /// The job is elastic or has spares, so a node's going is no failure and costs no restart.
  bool outlives_nodes = false;
  /// Nodes may join at any time.
  bool is_open = false;

  std::uint32_t max_restarts = 0;
  std::vector<int> fatal_exit_codes;
};

[[nodiscard]] JobPolicy PolicyOf(const JobDescription& job);

/// Without a hang timeout, a silence this long earns a hint.
inline constexpr Duration kSilenceHint = std::chrono::minutes(10);

/// Past any agent's own limit on collecting stacks.
inline constexpr Duration kStacksWait = std::chrono::seconds(40);

/// A process in uninterruptible sleep, as on a dead disk or GPU, outlives even SIGKILL.
inline constexpr Duration kUnkillableAfter = std::chrono::seconds(60);

}  // namespace dslaunch
