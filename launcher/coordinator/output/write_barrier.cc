#include "launcher/coordinator/output/write_barrier.h"

#include <utility>

namespace dslaunch {
namespace {

constexpr Duration kSyncPause{25};

}  // namespace

void WriteBarrier::Await(bool is_urgent, std::function<void()> done) {
  if (is_stalled_) {
    done();
    return;
  }
  next_.push_back(std::move(done));
  is_next_urgent_ = is_next_urgent_ || is_urgent || !options_.syncs;
  if (unreached_ == 0 && (is_next_urgent_ || !timer_.IsRunning())) Schedule();
}

void WriteBarrier::Schedule() {
  timer_.StartAfter(is_next_urgent_ ? Duration(0) : kSyncPause, [this] { Begin(); });
}

void WriteBarrier::Begin() {
  under_way_ = std::exchange(next_, {});
  is_next_urgent_ = false;
  unreached_ = queues_->size();
  timer_.StartAfter(options_.patience, [this] { GiveUp(); });
  for (WriteQueue* queue : *queues_) {
    queue->Mark(options_.syncs,
                [this, send = mailbox_.MakeSender()] { send([this] { OnReached(); }); });
  }
}

void WriteBarrier::OnReached() {
  if (--unreached_ > 0) return;
  is_stalled_ = false;
  timer_.Cancel();
  if (!next_.empty()) Schedule();
  for (const auto& done : std::exchange(under_way_, {})) done();
}

void WriteBarrier::GiveUp() {
  for (const auto& done : std::exchange(under_way_, {})) done();
  is_stalled_ = true;
  for (const auto& done : std::exchange(next_, {})) done();
}

}  // namespace dslaunch
