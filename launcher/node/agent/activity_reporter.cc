#include "launcher/node/agent/activity_reporter.h"

#include <utility>

namespace dslaunch {

ActivityReporter::ActivityReporter(boost::asio::io_context& io, Duration interval,
                                   std::function<bool()> is_held_back,
                                   std::function<void(v1::Activity)> send)
    : interval_(interval),
      is_held_back_(std::move(is_held_back)),
      send_(std::move(send)),
      next_report_(io) {}

void ActivityReporter::Note() {
  has_news_ = true;
  if (!next_report_.IsRunning()) Report();
}

void ActivityReporter::NoteCollectives() {
  has_new_collectives_ = true;
  if (!next_report_.IsRunning()) Report();
}

void ActivityReporter::NoteProgress(Rank rank, v1::Progress progress) {
  const Clock::time_point now = Clock::now();
  const auto [place, is_first] = tracks_.try_emplace(rank);
  Track& track = place->second;
  progress.set_steps_per_second(track.latest.steps_per_second());
  const std::chrono::duration<double> elapsed = now - track.marked_at;
  if (is_first || elapsed.count() >= 1) {
    if (!is_first && progress.step() >= track.marked_step) {
      progress.set_steps_per_second(
          (static_cast<double>(progress.step()) - static_cast<double>(track.marked_step)) /
          elapsed.count());
    }
    track.marked_step = progress.step();
    track.marked_at = now;
  }
  track.latest = std::move(progress);
  track.is_new = true;
  Note();
}

const v1::Progress* ActivityReporter::Latest(Rank rank) const {
  const auto track = tracks_.find(rank);
  return track == tracks_.end() ? nullptr : &track->second.latest;
}

void ActivityReporter::Report() {
  const bool is_held_back = is_held_back_();
  if (!std::exchange(has_news_, false) && !is_held_back && !has_new_collectives_) return;
  v1::Activity activity;
  activity.set_has_new_collectives(std::exchange(has_new_collectives_, false));
  activity.set_is_held_back(is_held_back);
  for (auto& [rank, track] : tracks_) {
    if (std::exchange(track.is_new, false)) (*activity.mutable_progress())[rank] = track.latest;
  }
  send_(std::move(activity));
  next_report_.StartAfter(interval_, [this] { Report(); });
}

}  // namespace dslaunch
