#pragma once

#include "worker/ddp/options.h"
#include "worker/distributed/job.h"

namespace dslaunch::worker::ddp {

/// All are collective.
void Run(Job& job, const TrainOptions& options);
void Run(Job& job, const SampleOptions& options);
void Run(Job& job, const FidOptions& options);
void Run(Job& job, const ExportOptions& options);

}  // namespace dslaunch::worker::ddp
