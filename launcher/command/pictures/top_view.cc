#include "launcher/command/pictures/top_view.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <string_view>
#include <utility>

#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

// Parameters of the terminal's "select graphic rendition".
constexpr std::string_view kBold = "1";
constexpr std::string_view kFaint = "2";
constexpr std::string_view kRed = "31";
constexpr std::string_view kGreen = "32";
constexpr std::string_view kYellow = "33";
constexpr std::string_view kCyan = "36";

std::string FirstRow(std::string_view text) {
  return absl::StrReplaceAll(Printable(text.substr(0, text.find('\n'))), {{"\t", "  "}});
}

std::string_view ColourOf(const v1::Happening& happening, const v1::Report& report) {
  switch (happening.kind()) {
    case v1::Happening::START:
    case v1::Happening::RESTART:
      return kFaint;
    case v1::Happening::FAILURE:
      return kRed;
    case v1::Happening::END:
      return report.exit_code() == 0 ? kGreen : kRed;
    default:
      return kYellow;
  }
}

class TopScreen {
 public:
  TopScreen(const JobView& job, ChartSize screen, bool colour)
      : job_(&job), screen_(screen), colour_(colour) {}

  std::vector<std::string> Draw() && {
    AddHeading();
    AddCharts();
    AddRanks();
    AddHappenings();
    AddLastLines();
    lines_.resize(std::min(lines_.size(), screen_.rows));
    return std::move(lines_);
  }

 private:
  [[nodiscard]] const v1::Report& Report() const { return job_->record.report(); }
  [[nodiscard]] const v1::Chronicle& Chronicle() const { return job_->record.chronicle(); }
  [[nodiscard]] std::size_t RowsLeft() const {
    return screen_.rows - std::min(screen_.rows, lines_.size());
  }
  [[nodiscard]] std::string Paint(std::string_view style, std::string_view text) const {
    return colour_ ? fmt::format("\x1b[{}m{}\x1b[m", style, text) : std::string(text);
  }

  void AddHeading() {
    lines_.push_back(Paint(kBold, FormatTitle(*job_)));
    if (Report().has_cause()) lines_.push_back(Paint(kRed, FirstRow(Headline(Report().cause()))));
    if (!job_->remark.empty()) lines_.push_back(Paint(kYellow, FirstRow(job_->remark)));
    const v1::Progress& progress = Report().progress();
    if (!Report().has_progress()) {
      lines_.push_back(Paint(kFaint, "no step or loss has been seen; --progress-pattern can help"));
      return;
    }
    std::string bar;
    if (progress.total() > 0) {
      const double length = std::floor(static_cast<double>(screen_.columns) / 4);
      const double done =
          length * static_cast<double>(progress.step()) / static_cast<double>(progress.total());
      std::string rest;
      for (int cell = 0; cell < length; ++cell) cell + 1 <= done ? bar += "━" : rest += "─";
      bar = Paint(kGreen, bar) + Paint(kFaint, rest) + ' ';
    }
    const std::string text = DescribeProgress(progress);
    lines_.push_back(bar + (progress.is_stale() ? Paint(kYellow, text) : text));
  }

  void AddCharts() {
    std::vector<ChartPoint> losses;
    std::vector<ChartPoint> rates;
    for (const v1::CurvePoint& point : Chronicle().curve()) {
      if (point.has_loss()) losses.push_back({point.seconds(), point.loss()});
      if (point.has_steps_per_second())
        rates.push_back({point.seconds(), point.steps_per_second()});
    }
    constexpr std::size_t kLeastScreen = 16;
    const std::size_t count = (losses.empty() ? 0 : 1) + (rates.empty() ? 0 : 1);
    if (count == 0 || screen_.rows < kLeastScreen) return;
    const ChartSize size{.columns = (screen_.columns - 1) / count,
                         .rows = std::min<std::size_t>(screen_.rows / 4, 14)};
    std::vector<std::string> rows(size.rows + 1);
    const auto add = [&](std::string_view title, const std::vector<ChartPoint>& points,
                         std::string_view style) {
      if (points.empty()) return;
      rows[0] +=
          Paint(kBold, fmt::format("{:<{}}", fmt::format("{:10}{}", "", title), size.columns));
      std::size_t row = 0;
      for (const std::string& drawn : DrawChart(points, size, &points == &rates)) {
        rows[++row] += Paint(style, drawn);
      }
    };
    add("LOSS", losses, kCyan);
    add("STEPS A SECOND", rates, kGreen);
    lines_.emplace_back();
    lines_.insert(lines_.end(), rows.begin(), rows.end());
  }

  void AddRanks() {
    if (Report().ranks().empty()) return;
    lines_.emplace_back();
    const std::string table = FormatRankTable(*job_, RowsLeft() * 3 / 5);
    const std::size_t first = lines_.size();
    for (const std::string_view row : absl::StrSplit(table, '\n', absl::SkipEmpty())) {
      lines_.push_back(lines_.size() == first ? Paint(kBold, row) : std::string(row));
    }
  }

  void AddHappenings() {
    const auto& all = Chronicle().happenings();
    const int shown = std::min({all.size(), static_cast<int>(RowsLeft() / 3), 5});
    if (shown == 0) return;
    lines_.emplace_back();
    for (const v1::Happening& happening : all | std::views::drop(all.size() - shown)) {
      lines_.push_back(Paint(ColourOf(happening, Report()),
                             fmt::format("{:>11}  {}", FormatSeconds(happening.seconds()),
                                         FirstRow(happening.text()))));
    }
  }

  void AddLastLines() {
    const auto& all = Chronicle().last_lines();
    const int shown = std::min(all.size(), static_cast<int>(RowsLeft()) - 1);
    if (shown <= 0) return;
    lines_.emplace_back();
    for (const v1::Chronicle::Line& line : all | std::views::drop(all.size() - shown)) {
      lines_.push_back(Paint(kFaint, fmt::format("[rank {}] ", line.rank())) +
                       FirstRow(line.text()));
    }
  }

  const JobView* job_;
  ChartSize screen_;
  bool colour_;
  std::vector<std::string> lines_;
};

}  // namespace

std::vector<std::string> DrawTop(const JobView& job, ChartSize screen, bool colour) {
  return TopScreen(job, screen, colour).Draw();
}

}  // namespace dslaunch
