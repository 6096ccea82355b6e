#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "dslaunch/v1/jobs.pb.h"
#include "launcher/base/fd.h"
#include "launcher/coordinator/output/roster.h"
#include "launcher/coordinator/output/write_queue.h"

// A job's output, as the files log.1, log.2... of its folder. An endless job keeps the first, which
// says how it began, and the latest few. Each later coordinator has a range of numbers of its own.

namespace dslaunch {

struct OutputLogLimits {
  std::size_t file_bytes = std::size_t{16} << 20U;  ///< A file ends with the entry that passes it.
  std::uint64_t files = 8;
};

[[nodiscard]] std::uint64_t FirstOutputLog(std::uint64_t epoch);
[[nodiscard]] std::filesystem::path OutputLogFile(const std::filesystem::path& folder,
                                                  std::uint64_t number);
/// Their numbers, ascending.
[[nodiscard]] std::vector<std::uint64_t> ListOutputLogs(const std::filesystem::path& folder);

/// Turns output into entries, and deals them out to files. Thread-safe.
class OutputLogWriter {
 public:
  /// Takes whole entries, and their file's number as a target for the log's sink.
  using Push = std::function<void(std::string bytes, std::string target)>;

  explicit OutputLogWriter(OutputLogLimits limits = {}, std::uint64_t epoch = 1)
      : limits_(limits), file_(FirstOutputLog(epoch)) {}

  /// With nowhere to push, as at first, output is dropped uncopied.
  void PushTo(Push push);

  void BeginAttempt(Attempt attempt, std::uint32_t node_count, const std::vector<NodeRanks>& nodes);
  void Write(RankStream source, std::string_view bytes, WallTime time,
             std::optional<std::uint64_t> offset = std::nullopt);
  void Say(LogLevel level, std::string_view text, WallTime time);

 private:
  void Add(v1::LogEntry& entry, WallTime time);
  void Append(v1::LogEntry& entry);

  OutputLogLimits limits_;
  std::mutex mutex_;
  Push push_;
  v1::LogEntry layout_;
  bool owes_layout_ = false;
  bool has_dropped_ = false;
  std::uint64_t next_number_ = 0;
  std::uint64_t file_;
  std::size_t file_size_ = 0;
};

/// Writes those files, and removes the old ones. What does not fit on the disk is dropped.
[[nodiscard]] std::unique_ptr<Sink> MakeOutputLogSink(std::filesystem::path folder,
                                                      OutputLogLimits limits = {});

/// Drops what a successor has stored again, and notices what is missing.
class OutputSieve {
 public:
  enum class Verdict : std::uint8_t { kNext, kRepeat, kAfterGap };

  /// Give it every entry, in order.
  [[nodiscard]] Verdict Judge(const v1::LogEntry& entry);

 private:
  std::optional<std::uint64_t> next_number_;
  Attempt attempt_ = 0;
  std::map<std::tuple<Attempt, Rank, bool>, std::uint64_t> ends_;
};

/// Reads a log that may still be growing.
class OutputLogReader {
 public:
  explicit OutputLogReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Nothing if there is no more for now. The rest of a damaged file is skipped.
  [[nodiscard]] std::optional<v1::LogEntry> Next();

 private:
  [[nodiscard]] std::optional<v1::LogEntry> NextInFile();

  std::filesystem::path folder_;
  std::uint64_t file_number_ = 0;
  UniqueFd file_;
  std::size_t offset_ = 0;
};

}  // namespace dslaunch
