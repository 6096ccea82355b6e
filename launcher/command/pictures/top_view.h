#pragma once

#include <string>
#include <vector>

#include "launcher/command/pictures/chart.h"
#include "launcher/command/records/job_view.h"

namespace dslaunch {

/// One screenful of `dslaunch top`. Lines may be too wide, but never too many.
[[nodiscard]] std::vector<std::string> DrawTop(const JobView& job, ChartSize screen, bool colour);

}  // namespace dslaunch
