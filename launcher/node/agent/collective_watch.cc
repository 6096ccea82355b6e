#include "launcher/node/agent/collective_watch.h"

#include <chrono>
#include <utility>

namespace dslaunch {
namespace {

constexpr Duration kTimeToParse = std::chrono::seconds(1);

}  // namespace

CollectiveWatch::CollectiveWatch(boost::asio::io_context& io,
                                 std::shared_ptr<const Recorders> recorders, Duration interval,
                                 std::function<void()> on_new_calls)
    : io_(&io),
      recorders_(std::move(recorders)),
      interval_(interval),
      on_new_calls_(std::move(on_new_calls)),
      next_look_(io) {
  LookForNewCalls();
}

void CollectiveWatch::ReadRunning(std::vector<Rank> ranks, bool is_glance,
                                  std::function<void(Records)> done) {
  std::erase_if(ranks, [this](Rank rank) { return !recorders_->MayHaveRecord(rank); });
  if (ranks.empty()) {
    done({});
    return;
  }
  Read(
      Recorders::kLongestWait + kTimeToParse,
      [recorders = recorders_, ranks = std::move(ranks), is_glance] {
        return recorders->ReadRunning(ranks, is_glance);
      },
      std::move(done));
}

void CollectiveWatch::ReadFailed(Rank rank, std::vector<std::string> last_lines,
                                 std::function<void(Records)> done) {
  if (!recorders_->MayHaveRecord(rank)) {
    done({});
    return;
  }
  Read(
      kTimeToParse,
      [recorders = recorders_, rank, last_lines = std::move(last_lines)] {
        Records records;
        if (auto record = recorders->ReadFailed(rank, last_lines)) {
          records.push_back(std::move(*record));
        }
        return records;
      },
      std::move(done));
}

void CollectiveWatch::LookForNewCalls() {
  next_look_.StartAfter(interval_, [this] { LookForNewCalls(); });
  const std::uint64_t count = recorders_->CallCount();
  if (std::exchange(call_count_, count) != count) on_new_calls_();
}

void CollectiveWatch::Read(Duration patience, std::function<Records()> read,
                           std::function<void(Records)> done) {
  std::erase_if(readings_, [](const Reading& reading) { return !reading.work; });
  Reading& reading = readings_.emplace_back(*io_);
  const auto finish = [&reading, done = std::move(done)](Records records) {
    reading.deadline.Cancel();
    reading.work.reset();
    done(std::move(records));
  };
  reading.deadline.StartAfter(patience, [finish] { finish({}); });
  const auto records = std::make_shared<Records>();
  reading.work.emplace(
      *io_,
      [records, read = std::move(read)] {
        *records = read();
        return BlockingTask::Sequel();
      },
      [records, finish](const BlockingTask::Sequel&) { finish(std::move(*records)); });
}

}  // namespace dslaunch
