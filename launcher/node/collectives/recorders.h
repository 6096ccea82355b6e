#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "dslaunch/v1/survey.pb.h"
#include "launcher/base/types.h"
#include "launcher/client/preload/recorder_slot.h"
#include "launcher/node/collectives/dump_files.h"

namespace dslaunch {

/// The Flight Recorders of a node's ranks in one attempt. Safe on any thread.
class Recorders {
 public:
  static constexpr Duration kLongestWait = std::chrono::seconds(2);

  struct Ranks {
    Rank first = 0;
    std::uint32_t count = 0;
    std::uint32_t world_size = 0;
  };

  /// Makes `file`, and others whose names start with it. `environment` is what the ranks inherit.
  Recorders(std::filesystem::path file, const Environment& environment, Ranks ranks);
  Recorders(const Recorders&) = delete;
  Recorders& operator=(const Recorders&) = delete;
  ~Recorders();

  /// Adds to a rank's own variables what makes our library turn its recorder on, and answer us.
  void PrepareRank(Rank rank, Environment& variables) const;

  /// Changes whenever a rank calls a collective.
  [[nodiscard]] std::uint64_t CallCount() const;

  /// For each rank that has called a collective from a backward pass, as in RecorderSlot.
  struct BackwardPasses {
    Clock::time_point first;
    Clock::time_point last;
  };
  [[nodiscard]] std::vector<BackwardPasses> ReadBackwardPasses() const;

  /// If not, there is no need to read.
  [[nodiscard]] bool MayHaveRecord(Rank rank) const;

  /// Waits up to kLongestWait for the ranks, and then reads their dumps. A glance is one that
  /// nobody has asked for, at a job that may be healthy.
  [[nodiscard]] std::vector<v1::RankRecord> ReadRunning(const std::vector<Rank>& ranks,
                                                        bool is_glance) const;

  [[nodiscard]] std::optional<v1::RankRecord> ReadFailed(
      Rank rank, std::span<const std::string> last_lines) const;

 private:
  struct Question;

  [[nodiscard]] RecorderSlot* SlotOf(Rank rank) const;
  [[nodiscard]] std::string StemOf(Rank rank) const;
  [[nodiscard]] NcclDumpFiles::Time OldestUsefulDump() const;
  [[nodiscard]] Question Ask(Rank rank, bool is_glance) const;
  [[nodiscard]] bool IsSettled(Question& question) const;
  [[nodiscard]] std::optional<v1::RankRecord> Read(Question& question) const;

  std::filesystem::path file_;
  Ranks ranks_;
  NcclDumpFiles nccl_files_;
  NcclDumpFiles::Time started_at_ = NcclDumpFiles::Time::clock::now();
  std::span<RecorderSlot> slots_;  ///< Empty if the recorder is off, or the file cannot be made.
};

}  // namespace dslaunch
