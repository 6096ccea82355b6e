#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"

namespace dslaunch {

/// Watches one attempt's progress reports for a rank that is steadily slower than the rest.
class StragglerWatch {
 public:
  struct Warning {
    Rank rank = 0;
    std::string text;  ///< Follows "rank 3 on gpu-b ".
  };

  explicit StragglerWatch(std::uint32_t world_size);
  StragglerWatch(const StragglerWatch&) = delete;
  StragglerWatch& operator=(const StragglerWatch&) = delete;
  ~StragglerWatch();

  /// Takes a rank's latest report, a few a second at most. Warns once of each, up to 16.
  [[nodiscard]] std::optional<Warning> Add(Rank rank, const v1::Progress& progress);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
