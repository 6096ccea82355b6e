#pragma once

#include <string>

#include "dslaunch/v1/jobs.pb.h"

namespace dslaunch {

/// A job's status in Prometheus's text format. docs/reference.md lists the metrics.
[[nodiscard]] std::string FormatMetrics(const v1::JobReply& status);

}  // namespace dslaunch
