#pragma once

#include <filesystem>
#include <optional>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/base/fd.h"
#include "launcher/base/types.h"

// The Unix socket in a job's folder. Its path may be of any length.

namespace dslaunch {

/// Throws std::system_error.
[[nodiscard]] UniqueFd ListenInFolder(const std::filesystem::path& folder);

/// For whoever follows the first launcher. It makes no file, as the folder may be shared.
[[nodiscard]] UniqueFd ListenForJob(const std::filesystem::path& folder);

/// A command's connection to a launcher of the same user on this machine.
class LauncherConnection {
 public:
  /// Nothing if no launcher is there. One that is paused is there, and does not answer.
  [[nodiscard]] static std::optional<LauncherConnection> Open(const std::filesystem::path& folder);

  /// Nothing if the launcher exits or takes too long; the connection is then of no further use.
  [[nodiscard]] std::optional<v1::JobReply> Ask(v1::JobRequest::Kind kind, Duration patience);
  [[nodiscard]] std::optional<v1::JobReply> Ask(const v1::JobRequest& request, Duration patience);

  /// For the replies that follow one to ATTACH.
  [[nodiscard]] UniqueFd TakeSocket() { return std::move(socket_); }

  /// Whether the launcher closed its end within that time.
  bool WaitForExit(Duration patience);

  /// Resumes a launcher that Ctrl-Z has paused.
  void Wake() const;

 private:
  explicit LauncherConnection(UniqueFd socket) : socket_(std::move(socket)) {}

  [[nodiscard]] std::optional<std::string> Receive(std::size_t size, Clock::time_point deadline);

  UniqueFd socket_;  ///< Empty if the launcher's backlog was full.
};

}  // namespace dslaunch
