#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "dslaunch/v1/report.pb.h"
#include "launcher/base/types.h"
#include "launcher/coordinator/output/roster.h"
#include "launcher/coordinator/output/write_barrier.h"
#include "launcher/model/description/output_options.h"

namespace dslaunch {

/// Everything that the launcher writes while a job runs: ranks' lines, log files and, as spdlog's
/// default logger for as long as it lives, the launcher's own words. No call ever waits for the
/// reader. Use it on the io_context's thread, where the callbacks also run. Starts threads,
/// and keeps the io_context from running out of work. spdlog may be called on any thread.
class Console {
 public:
  struct Events {
    /// IsFull has become false again.
    std::function<void()> on_room;
    /// stdout can no longer be written, with errno's value: EPIPE if its reader left. Runs once.
    std::function<void(int)> on_stdout_failed;
  };

  /// Sees what the console is given, before any filter or tag.
  struct Recorder {
    std::function<void(Attempt, std::uint32_t node_count, const std::vector<NodeRanks>&)>
        on_attempt;
    std::function<void(RankStream, std::string_view bytes, WallTime, std::uint64_t offset)>
        on_output;
    /// The launcher's own words. This one comes on any thread, and must not log.
    std::function<void(LogLevel, std::string_view text, WallTime)> on_words;
  };

  /// Throws UsageError if the log folder cannot be made.
  Console(boost::asio::io_context& io, OutputOptions options, const std::string& job_id,
          const std::string& run_id, Events events);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  /// Gives up on whatever is not yet written, without waiting.
  ~Console();

  /// `nodes` are those whose output comes here. Tags name the host if `node_count` is above 1.
  void BeginAttempt(Attempt attempt, std::uint32_t node_count, std::vector<NodeRanks> nodes);

  /// A block stops short of a line's end only if the agent has given up waiting for it, so it is
  /// shown at once.
  void Write(const v1::Output& output);

  /// For a replay. Meanwhile nothing is said, and only the last attempt that begins gets files.
  void SetMuted(bool is_muted);

  /// For a job that outlives its coordinator. See WriteBarrier.
  void SetBarrier(WriteBarrier::Options options);
  void WhenWritten(bool is_urgent, std::function<void()> done);

  /// Whether the reader is so far behind that the caller should hold further output back.
  [[nodiscard]] bool IsFull() const;

  /// Until the next attempt the backlog goes to disk, and IsFull is false while there is room
  /// there: stopping must not wait for a reader.
  void StopHoldingBack();

  /// Ends the ranks' output and adds the closing summary, and under GitHub Actions an annotation.
  void WriteSummary(const v1::Report& report);

  /// Adds whole lines, such as a report, with no tag or other change.
  void WriteVerbatim(Stream stream, std::string_view lines);

  /// Ends the ranks' output, and calls back once all so far is written, or can never be.
  void Drain(std::function<void()> done);

  /// Whether anything meant for stdout could not be written.
  [[nodiscard]] bool HasLostOutput() const;

  /// Grows while the reader takes anything.
  [[nodiscard]] std::uint64_t BytesWritten() const;

  /// Says whether a person sees the ranks' stdout as it comes, and if so, the terminal's width less
  /// the widest tag of this attempt.
  void DescribeTerminal(v1::Assignment& assignment) const;

  /// For the node that the assignment is for, once DescribeTerminal has been called.
  void ListHiddenRanks(std::uint32_t rank_count, v1::Assignment& assignment) const;

  /// Whether the options let this stream of this attempt through.
  [[nodiscard]] bool Shows(Rank rank, Stream stream) const;

  /// Says something that --quiet must not hide.
  void Insist(std::string_view text);

  /// A person has ended a line on the terminal, so what a rank prints next needs a tag.
  void OnLineEchoed();

  /// While a debugger has the terminal, all else that would show there is held back, up to 4 MiB.
  void LendTerminal(bool is_lent);
  /// Shows what has been held back so far. The cursor must be at the start of a line.
  void ReleaseHeld();
  /// As it is, wherever stdout and stderr lead, and into no log.
  void WriteToTerminal(std::string_view bytes);

  /// This job's own folder of log files, or empty.
  [[nodiscard]] std::filesystem::path LogFolder() const;

  /// Shows it everything from now on.
  void SetRecorder(std::optional<Recorder> recorder);

  /// One more queue that IsFull and Drain wait for. Call it before the ranks' output is ended.
  [[nodiscard]] WriteQueue& AddQueue(std::unique_ptr<Sink> sink);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace dslaunch
