#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/command/records/control_socket.h"

namespace dslaunch {

/// How often a launcher rewrites its record, by which other machines know that it lives.
inline constexpr std::chrono::hours kRecordRefresh{24};
inline constexpr std::chrono::hours kRecordExpiry = 3 * kRecordRefresh;

enum class JobState : std::uint8_t {
  kRunning,
  kElsewhere,  ///< Not ended, by its record, and its launcher is on another machine.
  kMoving,     ///< Its coordinator is gone, and the next has not been found yet.
  kEnded,
  kKilled,      ///< The launcher is gone, and left no word of how the job ended.
  kUnreadable,  ///< The record is missing, damaged or of another format.
};

/// A job as a command finds it.
struct KnownJob {
  std::filesystem::path folder;
  JobState state = JobState::kUnreadable;
  /// A killed job's report says so, as a launcher failure.
  v1::JobRecord record;
  std::optional<LauncherConnection> launcher;  ///< If it is kRunning.

  [[nodiscard]] std::string Id() const { return folder.filename(); }
  [[nodiscard]] bool IsOver() const {
    return state != JobState::kRunning && state != JobState::kElsewhere &&
           state != JobState::kMoving;
  }

  /// "running", "elsewhere", "moving", "succeeded", "failed", "cancelled", "killed" or
  /// "unreadable".
  [[nodiscard]] std::string StateName() const;
};

/// "succeeded", "failed" or "cancelled".
[[nodiscard]] std::string NameEnding(const v1::Report& report);

/// Never waits, and starts nothing.
[[nodiscard]] KnownJob GlanceAtJob(const std::filesystem::path& folder);

/// Looks for a new coordinator too, on any machine, for a few seconds.
[[nodiscard]] KnownJob LookAtJob(const std::filesystem::path& folder);

inline constexpr std::string_view kIsMoving =
    "its coordinator is gone, and no other has been reached from here yet";

/// "its launcher is on HOST"
[[nodiscard]] std::string WhereItRuns(const KnownJob& job);

// These throw std::runtime_error, with words for the user.
[[noreturn]] void Refuse(const KnownJob& job, std::string_view why);
void RefuseIfElsewhere(const KnownJob& job);
[[nodiscard]] KnownJob LookAtReadableJob(const std::filesystem::path& folder);

}  // namespace dslaunch
