#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "launcher/model/diagnosis/stall_watch.h"
#include "launcher/model/job/policy.h"

namespace dslaunch {

/// When the user wants an attempt ended as hung, unless it gets on before then.
struct HangLimit {
  Clock::time_point since;
  Duration length;
  std::string_view what;  ///< What has not happened since.
  std::string_view flag;

  [[nodiscard]] Clock::time_point End() const { return since + length; }
  [[nodiscard]] std::string Describe() const;
};

[[nodiscard]] std::optional<HangLimit> FindHangLimit(const JobPolicy& policy, const Rhythm& rhythm,
                                                     const StallWatch& stalls);

}  // namespace dslaunch
