#pragma once

#include <cstdint>
#include <optional>

#include "launcher/model/progress/reading.h"

namespace dslaunch {

/// Chooses, among a rank's bars and lines, the one that counts its steps of training.
class StepSource {
 public:
  enum class Verdict : std::uint8_t {
    kOtherWork,  ///< Nothing in it is of training.
    kOtherCount,
    kSameCount,
    kNewCount,  ///< From now on, this is the one.
  };

  /// For a reading that has a step.
  [[nodiscard]] Verdict Judge(const Reading& reading);

  /// A line has given the loss of training, and no step. Returns a bar that this shows to be the
  /// one.
  [[nodiscard]] std::optional<Reading> OnLossAlone();

 private:
  [[nodiscard]] Verdict JudgeBar(const Reading& bar) const;
  [[nodiscard]] Verdict JudgeLine(const Reading& line, bool has_risen) const;

  std::optional<Reading> chosen_;          ///< Its latest reading.
  std::optional<Reading> other_bar_;       ///< The latest that was passed over.
  bool has_loss_ = false;                  ///< One has come since it was chosen.
  bool has_risen_ = false;                 ///< One line alone may be a dump of settings.
  std::optional<std::int64_t> line_step_;  ///< Of the latest line with a loss.
  bool has_moved_since_line_ = false;
};

}  // namespace dslaunch
