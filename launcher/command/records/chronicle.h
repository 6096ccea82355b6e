#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dslaunch/v1/jobs.pb.h"

namespace dslaunch {

/// "start", "failure"...
[[nodiscard]] std::string NameEvent(v1::Happening::Kind kind);

/// The kinds alone: END, after a FAILURE if the job has failed.
[[nodiscard]] std::vector<v1::Happening> HappeningsAtEnd(const v1::Report& report);

/// Keeps the first and the latest happenings, and drops those between.
void AddHappening(v1::Chronicle& chronicle, v1::Happening happening);

/// `later`, after what `earlier` has from before it began.
[[nodiscard]] v1::Chronicle SpliceChronicles(const v1::Chronicle& earlier, v1::Chronicle later);

/// For a successor's record, which is about to replace the one in the folder.
[[nodiscard]] v1::JobRecord WithEarlierChronicle(const std::filesystem::path& folder,
                                                 v1::JobRecord record);

}  // namespace dslaunch
