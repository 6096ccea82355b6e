#pragma once

#include "dslaunch/v1/council.pb.h"
#include "launcher/model/description/job_description.h"

namespace dslaunch {

/// The job's output options as another process needs them: with absolute paths, and without reports
/// to this one's descriptors.
[[nodiscard]] OutputOptions LastingOutput(const JobDescription& job);

/// Adds the job, and what this process's stdin is.
[[nodiscard]] internal::Charter WithJob(internal::Charter charter, const JobDescription& job);

/// The job as a successor runs it, which is detached. Throws std::runtime_error.
[[nodiscard]] JobDescription JobIn(const internal::Charter& charter);

}  // namespace dslaunch
