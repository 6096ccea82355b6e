#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "launcher/coordinator/output/roster.h"
#include "launcher/coordinator/output/write_queue.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Keeps the ranks' exact bytes in files, laid out as the options say.
class LogFiles {
 public:
  /// Whether the options call for any files.
  [[nodiscard]] static bool AreWanted(const OutputOptions& options);

  /// Makes a folder that no other job has. Throws UsageError, unless the disk is merely full.
  LogFiles(OutputOptions options, const std::string& job_id, const std::string& run_id,
           std::shared_ptr<const Doorbell> news);

  void BeginAttempt(Roster roster);
  void Write(RankStream source, std::string_view bytes);
  /// `bytes`, which are at `offset` of their stream, less what an earlier coordinator has written.
  [[nodiscard]] std::string_view Unwritten(RankStream source, std::string_view bytes,
                                           std::uint64_t offset);

  /// Call it every few seconds, so that files which have been deleted are put back.
  void CheckForDeletion();

  /// This attempt's ranks will print no more.
  void Finish();

  [[nodiscard]] const std::filesystem::path& Folder() const { return folder_; }
  [[nodiscard]] WriteQueue& Queue() { return queue_; }

 private:
  [[nodiscard]] std::string PathOf(RankStream source) const;
  [[nodiscard]] std::string FilteredPath(Stream stream) const;
  [[nodiscard]] const std::vector<std::string>& Filters(Stream stream) const;
  void CopyIfMatching(RankStream source, std::string_view line);

  OutputOptions options_;
  std::filesystem::path folder_;
  Roster roster_;
  std::string prefix_;                            ///< What this attempt's paths start with.
  std::map<RankStream, std::string> unfiltered_;  ///< Unfinished lines.
  std::map<RankStream, std::uint64_t> inherited_bytes_;
  bool is_finished_ = true;
  WriteQueue queue_;
};

}  // namespace dslaunch
