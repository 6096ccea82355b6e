#pragma once

#include "dslaunch/v1/report.pb.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Tells of a failure that came before there was a Console: the cause on stderr, an annotation
/// under GitHub Actions, and whichever reports can be written.
void AnnounceEarlyFailure(const OutputOptions& options, const v1::Report& report);

}  // namespace dslaunch
