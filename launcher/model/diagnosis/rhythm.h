#pragma once

#include <cstdint>
#include <deque>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Learns how often an attempt shows that it is getting on. A *step* is a rank's report of
/// progress, or its call of a collective. A *beat* is a step or, until there has been one, output.
class Rhythm {
 public:
  enum class Stage : std::uint8_t { kStartUp, kFirstStep, kStepping };

  /// Building a model takes a few collectives too, so one does not show that steps have begun.
  /// Nodes tell of them about once a second.
  static constexpr int kBeatsOfFirstStep = 10;

  explicit Rhythm(Clock::time_point start)
      : last_sign_(start), last_beat_(start), stage_since_(start), counted_at_(start) {}

  void Note(const v1::Activity& activity, Clock::time_point now);
  void NoteRankFinished(Clock::time_point now) { last_sign_ = now; }
  /// The time until then was not the ranks' to use.
  void Excuse(Clock::time_point until);

  [[nodiscard]] Stage CurrentStage() const { return stage_; }
  [[nodiscard]] Clock::time_point StageSince() const { return stage_since_; }
  [[nodiscard]] bool ReportsProgress() const { return reports_progress_; }
  /// Of life: a beat, output, or a rank that has succeeded.
  [[nodiscard]] Clock::time_point LastSign() const { return last_sign_; }
  [[nodiscard]] Clock::time_point LastBeat() const { return last_beat_; }
  /// The median of the latest gaps between beats, or zero.
  [[nodiscard]] Duration UsualGap() const;

 private:
  void Enter(Stage stage, Clock::time_point now);

  Stage stage_ = Stage::kStartUp;
  Clock::time_point last_sign_;
  Clock::time_point last_beat_;
  Clock::time_point stage_since_;
  Clock::time_point counted_at_;
  std::deque<Duration> gaps_;
  bool reports_progress_ = false;
};

}  // namespace dslaunch
