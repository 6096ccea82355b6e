#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/base/types.h"

// Each job has a folder named by its id, which only its owner can enter. It holds the `record`,
// the launcher's `socket` while that runs, any `log.N`, and perhaps `council`.

namespace dslaunch {

inline constexpr std::uint32_t kRecordFormat = 1;

/// Unique, and sorts by time: "20260131-154500-3fa9c1".
[[nodiscard]] std::string MakeJobId();

[[nodiscard]] bool IsJobId(std::string_view name);

/// The folder of all this user's jobs, which need not exist. Empty if the user has no home.
[[nodiscard]] std::filesystem::path JobsRoot(const Environment& environment);

/// Throws std::system_error.
void MakeJobFolder(const std::filesystem::path& folder);

/// What is named like a job in `root`, by id. Nothing else there is ever read or removed.
[[nodiscard]] std::vector<std::filesystem::path> ListJobFolders(const std::filesystem::path& root);

/// Whether it is a real folder of our user's, since anyone could plant one in a shared root.
[[nodiscard]] bool IsOurFolder(const std::filesystem::path& folder);

/// The one job of ours whose id holds `part`. Throws UsageError.
[[nodiscard]] std::filesystem::path FindJobFolder(const std::filesystem::path& root,
                                                  std::string_view part);

/// Atomically, and for our user alone. Throws std::system_error.
void ReplacePrivateFile(const std::filesystem::path& path, std::string_view bytes);

/// Stamps it with the format and the time, and replaces the file atomically. Throws
/// std::system_error.
void WriteRecord(const std::filesystem::path& folder, v1::JobRecord record);

/// Nothing if it is missing, damaged or of another format.
[[nodiscard]] std::optional<v1::JobRecord> ReadRecord(const std::filesystem::path& folder);

[[nodiscard]] const v1::Machine& ThisMachine();

}  // namespace dslaunch
