#include "launcher/coordinator/output/bar_tracker.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/row_guard.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

constexpr std::string_view kCursorUp = "\x1b[A";

/// In binary data, \r is just a byte.
bool IsBinaryWithReturn(std::string_view line) {
  return line.find('\r') != std::string_view::npos &&
         (line.find('\0') != std::string_view::npos ||
          !IsUtf8(line.substr(0, line.size() - CutCharacterSize(line))));
}

}  // namespace

bool BarTracker::Line::HasNews() const { return passed_on != state && !Trim(state).empty(); }

BarTracker::BarTracker(Options options, Output output)
    : options_(options), output_(std::move(output)) {}

void BarTracker::Add(RankStream source, std::string_view bytes, WallTime time,
                     Clock::time_point now) {
  Line& line = lines_[source];
  line.time = time;
  if (options_.bare && !line.is_bar && bytes.find('\0') != std::string_view::npos)
    line.is_data = true;
  if (line.is_data) {
    PassOnText(source, line, bytes);
    return;
  }
  while (!bytes.empty()) {
    if (!line.is_bar) {
      // Everything before the first line with a \r goes on in one piece: the hot path.
      const std::size_t carriage = bytes.find('\r');
      const std::size_t plain =
          carriage == std::string_view::npos ? bytes.size() : bytes.rfind('\n', carriage) + 1;
      PassOnText(source, line, bytes.substr(0, plain));
      bytes.remove_prefix(plain);
      if (bytes.empty()) break;
    }
    SortLine(source, line, TakeLine(bytes));
  }
  if (line.is_bar) ConsiderSnapshot(source, line, now);
}

void BarTracker::SortLine(RankStream source, Line& line, std::string_view whole) {
  const std::size_t end = whole.ends_with('\n') ? whole.find_last_not_of("\r\n") + 1 : whole.size();
  if (!line.is_bar && IsBinaryWithReturn(whole.substr(0, end))) {
    PassOnText(source, line, whole);
  } else if (!options_.snapshots && RedrawsRowsAbove(whole)) {
    // A display of several rows, which the printer keeps in place. A bar was its last row.
    if (line.is_bar) EndBar(source, line);
    PassOnText(source, line, whole);
  } else {
    AddLine(source, line, whole.substr(0, end), whole.substr(end));
  }
}

void BarTracker::AddLine(RankStream source, Line& line, std::string_view text,
                         std::string_view ending) {
  for (std::size_t carriage = text.find('\r'); carriage != std::string_view::npos;
       carriage = text.find('\r')) {
    if (line.text_is_open) {
      PassOnText(source, line, text.substr(0, carriage));
    } else {
      Redraw(source, line, text.substr(0, carriage));
    }
    Return(source, line);
    text.remove_prefix(carriage + 1);
  }
  if (!line.is_bar) {
    PassOnText(source, line, std::string(text).append(options_.bare ? ending : "\n"));
    return;
  }
  Redraw(source, line, text);
  if (ending.empty()) return;
  if (!line.is_bar) {
    PassOnText(source, line, "\n");
  } else if (line.rows_up > 0) {
    // tqdm steps down to a nested bar with \n, and back up afterwards: no line has ended.
    --line.rows_up;
    line.returned = true;
  } else {
    if (line.passed_on != line.state) PassOnState(source, line);
    EndBar(source, line);
  }
}

void BarTracker::PassOnText(RankStream source, Line& line, std::string_view text) {
  if (text.empty()) return;
  line.text_is_open = !text.ends_with('\n');
  output_(source, text, line.time);
}

void BarTracker::Redraw(RankStream source, Line& line, std::string_view text) {
  if (text.empty()) return;
  std::size_t rows_up = 0;
  std::string_view drawn = text;
  for (; drawn.ends_with(kCursorUp); drawn.remove_suffix(kCursorUp.size())) ++rows_up;
  // Each redraw starts from a clean row anyway, and these would rub out the tag.
  const std::string visible =
      absl::StrReplaceAll(drawn, {{"\x1b[K", ""}, {"\x1b[0K", ""}, {"\x1b[2K", ""}, {"\b", ""}});
  if (!visible.empty()) {
    if (std::exchange(line.returned, false)) line.state.clear();
    line.rows_up = 0;  // Text after a step up is a line of its own, which its \n really ends.
  }
  if (line.state.size() + visible.size() > kMaxBarBytes) {
    PassOnText(source, line, line.state);
    PassOnText(source, line, text);
    EndBar(source, line);
    return;
  }
  line.state += visible;
  line.rows_up += rows_up;
  latest_ = source;
  changed_ = true;
}

void BarTracker::Return(RankStream source, Line& line) {
  if (line.text_is_open) {
    // The start of this line is already out, so it cannot be taken back.
    PassOnText(source, line, "\n");
    line.passed_on = "";
  }
  if (!std::exchange(line.is_bar, true)) bars_.insert(source);
  line.returned = true;
}

void BarTracker::EndBar(RankStream source, Line& line) {
  line = {
      .text_is_open = line.text_is_open, .time = line.time, .next_snapshot = line.next_snapshot};
  bars_.erase(source);
  changed_ = true;
}

void BarTracker::PassOnState(RankStream source, Line& line) {
  line.passed_on = line.state;
  output_(source, line.state + '\n', line.time);
}

void BarTracker::ConsiderSnapshot(RankStream source, Line& line, Clock::time_point now) {
  if (!options_.snapshots || !line.HasNews()) return;
  if (now >= line.next_snapshot) {
    line.next_snapshot = now + kSnapshotInterval;
    PassOnState(source, line);
  } else {
    deadline_ = std::min(deadline_.value_or(line.next_snapshot), line.next_snapshot);
  }
}

void BarTracker::PassOnSnapshots(Clock::time_point now) {
  if (!deadline_ || now < *deadline_) return;
  deadline_.reset();
  for (const RankStream source : bars_) ConsiderSnapshot(source, lines_.at(source), now);
}

void BarTracker::Finish() {
  for (const RankStream source : bars_) {
    if (Line& line = lines_.at(source); line.HasNews()) PassOnState(source, line);
  }
  changed_ = !bars_.empty();
  bars_.clear();
  lines_.clear();
  deadline_.reset();
}

bool BarTracker::TakeChanged() { return std::exchange(changed_, false); }

std::vector<BarRow> BarTracker::Rows(std::size_t limit) const {
  std::vector<BarRow> rows;
  const auto row_of = [this](RankStream source) -> BarRow {
    const Line& line = lines_.at(source);
    return {.source = source, .text = line.state, .time = line.time};
  };
  for (const RankStream source : bars_) {
    if (rows.size() == limit) break;
    if (const BarRow row = row_of(source); !Trim(row.text).empty()) rows.push_back(row);
  }
  if (!rows.empty() && rows.back().source < latest_ && bars_.contains(latest_)) {
    if (const BarRow row = row_of(latest_); !Trim(row.text).empty()) rows.back() = row;
  }
  return rows;
}

}  // namespace dslaunch
