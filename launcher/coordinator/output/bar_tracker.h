#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/types.h"
#include "launcher/coordinator/output/rank_stream.h"

namespace dslaunch {

/// What a progress bar shows now.
struct BarRow {
  RankStream source;
  std::string_view text;
  WallTime time;
};

/// Takes the lines that are redrawn with \r out of ranks' output. Such a line is passed on once it
/// ends, in its final state. Until then a terminal shows it through Rows, and anything else gets
/// a snapshot now and then. All other text is passed on at once.
class BarTracker {
 public:
  static constexpr std::chrono::seconds kSnapshotInterval{10};
  /// Anything longer is text, whatever \r it follows.
  static constexpr std::size_t kMaxBarBytes = 8192;

  struct Options {
    bool snapshots = true;
    /// Nothing is put before lines, so they may be data: CRLF is kept, and a stream that holds a
    /// NUL is left alone from then on.
    bool bare = false;
  };
  using Output = std::function<void(RankStream, std::string_view, WallTime)>;

  BarTracker(Options options, Output output);

  void Add(RankStream source, std::string_view bytes, WallTime time, Clock::time_point now);

  /// When PassOnSnapshots next has something to do, at the earliest.
  [[nodiscard]] std::optional<Clock::time_point> Deadline() const { return deadline_; }
  void PassOnSnapshots(Clock::time_point now);

  /// Passes on every unfinished bar, and forgets all sources.
  void Finish();

  /// Whether a bar has changed since the last call.
  [[nodiscard]] bool TakeChanged();

  /// The unfinished bars in rank order. If they do not all fit, the latest to change is included.
  [[nodiscard]] std::vector<BarRow> Rows(std::size_t limit) const;

 private:
  struct Line {
    bool text_is_open = false;  ///< An ordinary line has been passed on in part.
    bool is_data = false;
    bool is_bar = false;
    bool returned = false;  ///< The next text replaces `state`.
    std::size_t rows_up = 0;
    std::string state;
    std::optional<std::string> passed_on;  ///< This bar's last snapshot.
    WallTime time;
    Clock::time_point next_snapshot;

    [[nodiscard]] bool HasNews() const;
  };

  /// Tells data and displays of several rows from what may be a bar.
  void SortLine(RankStream source, Line& line, std::string_view whole);
  void AddLine(RankStream source, Line& line, std::string_view text, std::string_view ending);
  void PassOnText(RankStream source, Line& line, std::string_view text);
  void Redraw(RankStream source, Line& line, std::string_view text);
  void Return(RankStream source, Line& line);
  void EndBar(RankStream source, Line& line);
  void PassOnState(RankStream source, Line& line);
  void ConsiderSnapshot(RankStream source, Line& line, Clock::time_point now);

  Options options_;
  Output output_;
  std::map<RankStream, Line> lines_;
  std::set<RankStream> bars_;
  RankStream latest_;
  bool changed_ = false;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace dslaunch
