#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "worker/detection/coco/evaluation.h"
#include "worker/detection/detector.h"
#include "worker/distributed/group.h"
#include "worker/distributed/job.h"

// Everything here is collective. Each rank detects and matches its share of the images.

namespace dslaunch::worker::detection {

struct Assessment {
  coco::Scores scores;                     ///< The same on every rank.
  std::optional<std::string> own_results;  ///< This rank's entries of a results file.
};

[[nodiscard]] Assessment Assess(Job& job, Group& group, const Detector& detector,
                                const coco::Dataset& truth);

/// Scores a COCO results file.
[[nodiscard]] Assessment AssessFile(Job& job, Group& group, const std::filesystem::path& file,
                                    const coco::Dataset& truth);

/// Prints the statistics. Given a `folder`, it saves scores.json and any results.json there.
void Report(Job& job, Group& group, const Assessment& assessment, const coco::Dataset& truth,
            const std::filesystem::path& folder);

/// Writes every rank's entries as one COCO results file.
void SaveResults(Job& job, Group& group, const std::string& own_entries,
                 const std::filesystem::path& file);

}  // namespace dslaunch::worker::detection
