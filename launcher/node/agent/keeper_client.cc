#include "launcher/node/agent/keeper_client.h"

#include <csignal>
#include <utility>

#include "launcher/base/process_stat.h"
#include "launcher/base/spawn.h"
#include "launcher/base/text.h"
#include "launcher/node/keeper/process_tree.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

constexpr Duration kKeeperPatience = std::chrono::seconds(5);
constexpr Duration kStandInPause{100};

/// A rank that holds much memory takes seconds to die.
constexpr Duration kTimeToDie = std::chrono::seconds(20);

}  // namespace

KeeperClient::KeeperClient(boost::asio::io_context& io, KeeperProcess process, Events events)
    : io_(&io),
      pid_(process.pid),
      runtime_folder_(std::move(process.runtime_folder)),
      events_(std::move(events)),
      socket_(io, std::move(process.socket), kMaxKeeperFrameSize,
              {.on_frame = [this](std::string_view body) { OnNews(body); },
               .on_closed = [this] { CleanUp(std::nullopt); }}),
      patience_(io) {}

void KeeperClient::Spawn(internal::SpawnRanks ranks) {
  ranks_.clear();
  internal::ToKeeper order;
  *order.mutable_spawn() = std::move(ranks);
  Send(order);
}

void KeeperClient::ReplaceStandbys(internal::SpawnRanks standbys) {
  internal::ToKeeper order;
  *order.mutable_standbys() = std::move(standbys);
  Send(order);
}

void KeeperClient::Stop(int signal) {
  internal::ToKeeper order;
  order.set_stop_signal(signal);
  Send(order);
  AwaitAnswer(signal);
}

void KeeperClient::PassSignal(int signal) {
  internal::ToKeeper order;
  order.set_pass_signal(signal);
  Send(order);
}

void KeeperClient::Suspend(bool suspended) {
  internal::ToKeeper order;
  order.set_suspended(suspended);
  Send(order);
}

void KeeperClient::SetLease(std::optional<Clock::time_point> end) {
  internal::ToKeeper order;
  order.set_lease_end_ns(end ? std::chrono::nanoseconds(end->time_since_epoch()).count() : 0);
  Send(order);
}

void KeeperClient::Dismiss() {
  socket_.CloseForWriting();
  AwaitAnswer(SIGKILL);
}

void KeeperClient::Send(const internal::ToKeeper& order) { socket_.Send(Framed(order)); }

void KeeperClient::OnNews(std::string_view body) {
  internal::FromKeeper news;
  if (IsGone() || !news.ParseFromString(body)) return;
  if (news.has_spawned()) ranks_.insert(news.spawned().pid());
  if (!news.has_heard_stop()) {
    events_.on_news(news);
  } else if (--unanswered_ == 0) {
    patience_.Cancel();
    stand_in_.reset();
  }
}

void KeeperClient::AwaitAnswer(int stop_signal) {
  if (IsGone()) return;
  if (const auto keeper = ReadStat(pid_); keeper && keeper->state == 'T') {
    events_.on_stalled("had been stopped by a signal");
    ::kill(pid_, SIGCONT);
  }
  if (unanswered_ == 0 || stop_signal == SIGKILL) stop_signal_ = stop_signal;
  if (unanswered_++ > 0) return;
  patience_.StartAfter(kKeeperPatience, [this] {
    events_.on_stalled("did not answer; a debugger or a frozen cgroup may hold it");
    StandIn();
  });
}

void KeeperClient::StandIn() {
  if (stop_signal_ == SIGKILL || ReadLiveDescendants(pid_).empty()) {
    ::kill(pid_, SIGKILL);
    CleanUp("did not answer, and was killed");
    return;
  }
  if (!stand_in_) stand_in_.emplace(*io_, pid_, ranks_, stop_signal_);
  patience_.StartAfter(kStandInPause, [this] { StandIn(); });
}

void KeeperClient::CleanUp(const std::optional<std::string>& how) {
  if (IsGone()) return;
  patience_.Cancel();
  stand_in_.reset();
  const pid_t keeper = std::exchange(pid_, 0);
  const std::optional<int> status = ReapDyingChild(keeper);
  if (status != 0) {
    KillDescendantsWithin(kTimeToDie, keeper);
    std::error_code ignored;
    remove_all(runtime_folder_, ignored);
  }
  events_.on_gone(how.value_or(status ? DescribeWaitStatus(*status) : "has ended"));
}

}  // namespace dslaunch
