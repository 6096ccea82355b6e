#include "launcher/command/records/chronicler.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"

namespace dslaunch {
namespace {

constexpr Duration kBacklogDelay{100};
constexpr std::size_t kLongestHappening = 16U << 10U;
constexpr std::size_t kLongestKeptLine = 500;
constexpr std::size_t kMostKeptRanks = 64;

std::string DescribeSize(const v1::Report& report) {
  return fmt::format("{} on {}", Count(report.world_size(), "rank"),
                     Count(report.node_count(), "node"));
}

/// `note` is what the happening came with.
std::string WordsFor(v1::Happening::Kind kind, const std::string& note, const v1::Report& report) {
  const bool goes_on = report.status() == v1::Report::RUNNING && !report.history().empty();
  switch (kind) {
    case v1::Happening::START:
      return "started " + DescribeSize(report);
    case v1::Happening::RESTART:
      return fmt::format("started attempt {}, with {}", report.attempts(), DescribeSize(report));
    case v1::Happening::FAILURE:
      if (!goes_on) return "failed: " + Headline(report.cause());
      return fmt::format("attempt {} failed: {}; {}", report.attempts(),
                         Headline(report.history().rbegin()->cause()), note);
    case v1::Happening::END:
      if (report.exit_code() == 0) return "succeeded after " + FormatSeconds(report.seconds());
      return fmt::format("ended with status {} after {}: {}", report.exit_code(),
                         FormatSeconds(report.seconds()), Headline(report.cause()));
    default:
      return note;
  }
}

/// The next attempt's ranks will take their place in the report. Those in trouble are kept first.
void KeepRanks(v1::Happening& failure, const v1::Report& report) {
  std::vector<const v1::RankReport*> ranks;
  for (const v1::RankReport& rank : report.ranks()) ranks.push_back(&rank);
  const v1::Cause& cause = report.history().rbegin()->cause();
  std::ranges::stable_sort(ranks, {}, [&](const v1::RankReport* rank) {
    if (cause.has_rank() && cause.rank() == rank->rank()) return 0;
    return rank->state() == v1::RankReport::FAILED || rank->state() == v1::RankReport::LOST ? 1 : 2;
  });
  for (const v1::RankReport* rank : ranks | std::views::take(kMostKeptRanks)) {
    *failure.add_ranks() = *rank;
    failure.mutable_ranks()->rbegin()->clear_progress();
  }
}

}  // namespace

Chronicler::Chronicler(boost::asio::io_context& io,
                       const std::vector<std::string>& progress_patterns,
                       std::int64_t started_at_unix_ms, bool is_successor,
                       std::function<void()> on_alarms)
    : began_at_(Clock::now()),
      on_alarms_(std::move(on_alarms)),
      progress_(progress_patterns),
      backlog_(io) {
  if (!is_successor) return;
  began_at_ -= std::max(Duration((UnixMicroseconds() / 1000) - started_at_unix_ms), Duration(1));
  chronicle_.set_since_seconds(Now());
}

void Chronicler::BeginAttempt(Attempt attempt, const std::vector<NodeRanks>& nodes) {
  std::size_t rank_count = 0;
  for (const NodeRanks& node : nodes) rank_count += node.count;
  progress_.BeginAttempt(attempt, rank_count);
}

void Chronicler::OnOutput(RankStream source, std::string_view bytes, WallTime time) {
  const std::chrono::duration<double> on_node = time.time_since_epoch();
  progress_.OnOutput(source.rank, source.stream, bytes, {.job = Now(), .node = on_node.count()});
  WatchBacklog();
}

void Chronicler::OnProgress(Rank rank, const v1::Progress& progress) {
  const double now = Now();
  progress_.OnReport(rank, progress, {.job = now, .node = now});
  WatchBacklog();
}

v1::Happening Chronicler::Note(v1::Happening happening, const v1::Report& report) {
  happening.set_seconds(Now());
  if (happening.attempt() == 0) happening.set_attempt(report.attempts());
  const std::string words = WordsFor(happening.kind(), happening.text(), report);
  happening.set_text(Clip(Printable(Redact(words)), kLongestHappening));
  if (happening.kind() == v1::Happening::FAILURE && report.status() == v1::Report::RUNNING &&
      !report.history().empty()) {
    KeepRanks(happening, report);
  }
  AddHappening(chronicle_, happening);
  has_news_ = true;
  return happening;
}

void Chronicler::Complete(v1::Report& report) {
  progress_.CatchUp();
  progress_.Complete(report, Now());
}

v1::Chronicle Chronicler::SoFar() {
  progress_.CatchUp();
  v1::Chronicle chronicle = chronicle_;
  progress_.Complete(chronicle);
  for (v1::Chronicle::Line& line : *chronicle.mutable_last_lines()) {
    line.set_text(Clip(Printable(Redact(line.text())), kLongestKeptLine));
  }
  return chronicle;
}

double Chronicler::Now() const {
  return std::chrono::duration<double>(Clock::now() - began_at_).count();
}

void Chronicler::WatchBacklog() {
  has_news_ = true;
  if (!progress_.HasBacklog() || backlog_.IsRunning()) return;
  backlog_.StartAfter(kBacklogDelay, [this] {
    progress_.CatchUp();
    if (progress_.HasBacklog()) on_alarms_();
  });
}

}  // namespace dslaunch
