#pragma once

#include <cstdint>
#include <optional>

#include "launcher/model/progress/reading.h"

namespace dslaunch {

/// Turns counts that start again with each epoch into the steps of the whole run.
class StepCounter {
 public:
  void Add(std::int64_t count, const Reading& reading);

  [[nodiscard]] std::int64_t Step() const { return before_ + count_.value_or(0); }
  /// Nothing if the printed one may be only an epoch's.
  [[nodiscard]] std::optional<std::int64_t> Total() const;

 private:
  enum class Style : std::uint8_t { kUnknown, kByEpoch, kAcrossEpochs };

  std::int64_t before_ = 0;  ///< In earlier epochs.
  std::optional<std::int64_t> count_;
  std::optional<std::int64_t> total_;
  std::optional<std::int64_t> epoch_;
  std::optional<std::int64_t> last_epoch_;
  Style style_ = Style::kUnknown;
  bool counts_epoch_0_ = false;
};

}  // namespace dslaunch
