#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Leaves in `steps` only the time in which the `other` ranks were stepping too.
void NarrowSteps(v1::Steps& steps, const v1::Steps& other);

/// Divides a job's time into training and what its restarts lost. An attempt trains from its first
/// step to its last that no later attempt made again. Times are seconds since the job began.
class TimeAccount {
 public:
  void BeginAttempt(double now);
  /// Only a node's latest matters, and its last comes with Idle.
  void Note(NodeId node, const v1::FromAgent& message);
  void EndAttempt(double failed_at);

  /// Fills in the times of a report whose history has every attempt.
  void Complete(v1::Report& report) const;

 private:
  struct Entry {
    double started_at = 0;
    double failed_at = 0;
    std::optional<v1::Steps::Span> span;  ///< By the job's clock.
    bool has_numbers = false;             ///< Those of `span` count the job's steps.
  };

  /// `entry`, with the steps that the nodes have told of.
  [[nodiscard]] Entry WithSteps(Entry entry) const;
  static void CountTraining(const std::vector<Entry>& entries, v1::Report& report);
  static void CountLosses(const std::vector<Entry>& entries, v1::Report& report);

  std::vector<Entry> entries_;
  std::map<NodeId, v1::Steps> steps_;  ///< Of the attempt that runs.
};

}  // namespace dslaunch
