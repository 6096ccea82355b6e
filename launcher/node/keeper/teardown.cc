#include "launcher/node/keeper/teardown.h"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "launcher/node/keeper/process_tree.h"

namespace dslaunch {
namespace {

constexpr Duration kIdleHelperGrace = std::chrono::seconds(3);

}  // namespace

Teardown::Teardown(boost::asio::io_context& io, const Standbys& standbys,
                   std::function<void(const internal::FromKeeper&)> tell)
    : io_(&io),
      standbys_(&standbys),
      tell_(std::move(tell)),
      next_look_(io),
      next_glance_(io),
      idle_grace_(io) {}

void Teardown::Stop(int signal) {
  if (ranks_succeeded_ && !HasSignalled()) {
    // The verdict depends on whether this ends any work, and it takes a look to know.
    if (!leftovers_->HasLooked() && signal != SIGKILL) {
      postponed_signal_ = signal;
      return;
    }
    internal::FromKeeper news;
    news.set_work_cut_short(leftovers_->NameWorkers());
    has_cut_work_short_ = !news.work_cut_short().empty();
    if (has_cut_work_short_) tell_(news);
  }
  if (signal == SIGKILL) {
    Kill();
  } else if (!HasSignalled()) {
    sequence_.emplace(*io_, ::getpid(), ranks_, signal, standbys_->Pids());
  }
}

void Teardown::OnLeftovers(bool ranks_succeeded) {
  if (is_killing_) {
    Kill();  // Each death may have handed us new orphans.
  } else if (!leftovers_) {
    ranks_succeeded_ = ranks_succeeded;
    leftovers_.emplace(::getpid(), standbys_->Pids());
    next_look_.StartAfter(WorkMeter::kLookInterval, [this] { Look(); });
  }
}

void Teardown::Look() {
  next_look_.StartAfter(WorkMeter::kLookInterval, [this] { Look(); });
  if (is_suspended_) return;
  leftovers_->Look();
  Glance();
  if (postponed_signal_ != 0) Stop(std::exchange(postponed_signal_, 0));
  if (leftovers_->AreAllIdle()) {
    if (ranks_succeeded_ && !has_cut_work_short_) EndIdleHelpers();
    if (sequence_) sequence_->EndCleanUp();
  } else if (ranks_succeeded_ && !HasSignalled() && !has_announced_work_) {
    internal::FromKeeper news;
    news.set_work_awaited(leftovers_->NameWorkers());
    has_announced_work_ = !news.work_awaited().empty();
    if (has_announced_work_) tell_(news);
  }
}

void Teardown::Glance() {
  if (!is_suspended_ && !HasSignalled() && leftovers_->Glance()) {
    next_glance_.StartAfter(WorkMeter::kGlanceInterval, [this] { Glance(); });
  }
}

void Teardown::EndIdleHelpers() {
  next_look_.Cancel();
  internal::FromKeeper news;
  news.set_idle_helpers(leftovers_->NameAll());
  if (!news.idle_helpers().empty()) tell_(news);
  if (!sequence_) sequence_.emplace(*io_, ::getpid(), ranks_, SIGTERM, standbys_->Pids());
  idle_grace_.StartAfter(kIdleHelperGrace, [this] { Kill(); });
}

void Teardown::Kill() {
  is_killing_ = true;
  sequence_.reset();
  next_look_.Cancel();
  SignalDescendants(SIGKILL, {}, standbys_->Pids());
}

}  // namespace dslaunch
