#pragma once

#include <filesystem>
#include <optional>

#include "dslaunch/v1/succession.pb.h"
#include "launcher/base/fd.h"

// The file `council` in a job's folder says how to find a coordinator on another machine. It holds
// the job's credential, and is removed when the job has ended.

namespace dslaunch {

/// Stamps it with the format, and replaces the file atomically. Throws std::system_error.
void WriteCouncilFile(const std::filesystem::path& folder, v1::CouncilFile file);

/// Nothing if it is missing, damaged or of another format.
[[nodiscard]] std::optional<v1::CouncilFile> ReadCouncilFile(const std::filesystem::path& folder);

void RemoveCouncilFile(const std::filesystem::path& folder);

// The empty file `stop` beside it says that the user has stopped the job, and that its coordinator
// may not know. Whoever next reaches one tells it.
void OweStop(const std::filesystem::path& folder);
[[nodiscard]] bool IsStopOwed(const std::filesystem::path& folder);
void ForgetOwedStop(const std::filesystem::path& folder);

/// Starts a process that speaks here for the job's coordinator. `listener` is this machine's
/// councillor's socket, so that there is only one. Throws std::system_error.
void StartEnvoy(const std::filesystem::path& folder, int listener);

}  // namespace dslaunch
