#pragma once

#include <filesystem>
#include <string>

#include "worker/base/flags.h"

namespace dslaunch::worker::detection {

/// Where the archives come from.
struct DownloadSource {
  /// A URL under which they lie. Default: DSLAUNCH_COCO_MIRROR, else their official sites.
  std::string mirror;
  /// The output of md5sum or sha256sum for a mirror's repacked archives. Default:
  /// DSLAUNCH_COCO_CHECKSUMS, else the official archives' sums.
  std::filesystem::path checksums;

  /// Adds --mirror and --checksums.
  void AddTo(Flags& flags);
};

// Both tasks fetch, verify and unpack into `folder`, print their progress (as a bar if `draw_bar`)
// and throw a Failure. What is already there is not fetched again, and an interrupted call is
// resumed. Processes may call them at once: one works, the rest wait for it.

/// COCO 2017: train2017/, val2017/ and annotations/, 21 GB.
void DownloadData(const std::filesystem::path& folder, const DownloadSource& source, bool draw_bar);

/// MLCommons' 39 MB sample of COCO.
void DownloadDemo(const std::filesystem::path& folder, const DownloadSource& source, bool draw_bar);

}  // namespace dslaunch::worker::detection
