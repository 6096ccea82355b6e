#include "launcher/coordinator/output/renderer.h"

#include <algorithm>
#include <utility>

#include "launcher/coordinator/output/json_printer.h"
#include "launcher/coordinator/output/text_printer.h"

namespace dslaunch {

Renderer::Renderer(OutputOptions options, std::vector<Destination> destinations)
    : options_(std::move(options)) {
  for (Destination& destination : destinations) {
    const bool terminal = destination.bar_area && !options_.json;
    std::unique_ptr<Printer> printer;
    if (options_.json) {
      printer = std::make_unique<JsonPrinter>(roster_);
    } else {
      const TextStyle style{.tag = options_.tag,
                            .timestamps = options_.timestamps,
                            .terminal = terminal,
                            .colour = destination.colour,
                            .github_actions = destination.github_actions,
                            .is_alone = [area = destination.bar_area] { return area().rows > 1; }};
      printer = std::make_unique<TextPrinter>(style, roster_);
    }
    const bool bare = !options_.tag && !options_.timestamps && !options_.json;
    outlets_.push_back({.bar_area = terminal ? std::move(destination.bar_area) : nullptr,
                        .printer = std::move(printer),
                        .bars = BarTracker({.snapshots = !terminal, .bare = bare},
                                           std::bind_front(&Renderer::PassOn, this))});
  }
}

void Renderer::BeginAttempt(Roster roster) {
  Finish();
  roster_ = std::move(roster);
  if (!options_.dedup) return;
  const auto shown = std::ranges::count_if(roster_.Ranks(), [this](Rank rank) {
    return roster_.IsShown(options_, {.rank = rank, .stream = Stream::kStdout}) ||
           roster_.IsShown(options_, {.rank = rank, .stream = Stream::kStderr});
  });
  deduplicator_.emplace(shown, [this](const Origin& origin, std::string_view bytes) {
    OutletOf(origin.stream).printer->Print(origin, bytes);
  });
}

void Renderer::Write(RankStream source, std::string_view bytes, WallTime time,
                     Clock::time_point now) {
  now_ = now;
  if (Shows(source)) OutletOf(source.stream).bars.Add(source, bytes, time, now);
}

void Renderer::PassOn(RankStream source, std::string_view bytes, WallTime time) {
  if (deduplicator_) {
    deduplicator_->Add(source, bytes, time, now_);
  } else {
    const Origin origin{.ranks = {&source.rank, 1}, .stream = source.stream, .time = time};
    OutletOf(source.stream).printer->Print(origin, bytes);
  }
}

void Renderer::Say(LogLevel level, std::string_view text, WallTime time) {
  // News of a rank must not overtake what that rank printed.
  if (deduplicator_ && level > LogLevel::kDebug) deduplicator_->ReleaseAll();
  OutletOf(Stream::kStderr).printer->Say(level, text, time);
}

void Renderer::Insert(Stream stream, std::string_view lines) {
  OutletOf(stream).printer->Insert(lines);
}

void Renderer::OnLineEchoed() {
  for (const Outlet& outlet : outlets_) outlet.printer->OnLineEchoed();
}

void Renderer::HideBars() {
  hides_bars_ = true;
  for (const Outlet& outlet : outlets_) {
    if (outlet.bar_area) outlet.printer->Insert("");
  }
}

bool Renderer::Shows(RankStream source) const { return roster_.IsShown(options_, source); }

std::optional<Clock::time_point> Renderer::Deadline() const {
  auto earliest = deduplicator_ ? deduplicator_->Deadline() : std::nullopt;
  for (const Outlet& outlet : outlets_) {
    const auto deadline = outlet.bars.Deadline();
    if (deadline && (!earliest || *deadline < *earliest)) earliest = deadline;
  }
  return earliest;
}

void Renderer::Advance(Clock::time_point now) {
  now_ = now;
  for (Outlet& outlet : outlets_) outlet.bars.PassOnSnapshots(now);
  if (deduplicator_) deduplicator_->ReleaseDue(now);
}

void Renderer::Finish() {
  for (Outlet& outlet : outlets_) outlet.bars.Finish();
  if (deduplicator_) deduplicator_->ReleaseAll();
  for (const Outlet& outlet : outlets_) outlet.printer->Finish();
}

std::string Renderer::Take(std::size_t destination) {
  Outlet& outlet = outlets_.at(destination);
  if (outlet.bar_area && !hides_bars_) {
    const bool changed = outlet.bars.TakeChanged();
    if (changed || !outlet.bars.Rows(1).empty()) {
      const BarArea area = outlet.bar_area();
      outlet.printer->ShowBars(outlet.bars.Rows(area.rows), changed, area.columns);
    }
  }
  return outlet.printer->Take();
}

std::size_t Renderer::PrefixWidth() const {
  return (options_.timestamps ? TextPrinter::kTimestampWidth : 0) +
         (options_.tag ? roster_.WidestTag() + 1 : 0);
}

}  // namespace dslaunch
