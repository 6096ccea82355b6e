#include "launcher/node/keeper/keeper.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/base/errors.h"
#include "launcher/base/event_loop.h"
#include "launcher/base/signal_watcher.h"
#include "launcher/base/timer.h"
#include "launcher/node/keeper/process_tree.h"
#include "launcher/node/keeper/rank_spawner.h"
#include "launcher/node/keeper/signal_relay.h"
#include "launcher/node/keeper/standbys.h"
#include "launcher/node/keeper/teardown.h"
#include "launcher/wire/frames/frame_socket.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

class Keeper {
 public:
  Keeper(EventLoop& loop, UniqueFd socket)
      : loop_(&loop),
        agent_(loop.Io(), std::move(socket), kMaxKeeperFrameSize,
               {.on_frame = [this](std::string_view body) { Obey(body); },
                .on_closed = [this] { loop_->Stop(); }}),
        children_(loop.Io(), std::array{SIGCHLD}, [this](int) { Reap(); }),
        lease_(loop.Io()),
        standbys_(loop.Io()),
        relay_(loop.Io(), [this](int signal) {
          internal::FromKeeper news;
          news.set_held_signal(signal);
          Tell(news);
        }) {}

 private:
  void Obey(std::string_view body) {
    internal::ToKeeper order;
    if (!order.ParseFromString(body)) throw std::runtime_error("the keeper got a damaged order");
    switch (order.body_case()) {
      case internal::ToKeeper::kSpawn:
        Begin(std::move(*order.mutable_spawn()));
        break;
      case internal::ToKeeper::kStandbys:
        if (order.standbys().ranks().empty() || !teardown_ || !teardown_->HasBegun()) {
          standbys_.Replace(order.standbys());
        }
        break;
      case internal::ToKeeper::kStopSignal: {
        internal::FromKeeper news;
        news.set_heard_stop(true);
        Tell(news);
        Stop(order.stop_signal());
        break;
      }
      case internal::ToKeeper::kPassSignal:
        relay_.Pass(order.pass_signal());
        break;
      case internal::ToKeeper::kSuspended:
        SignalDescendants(order.suspended() ? SIGSTOP : SIGCONT, RankPids());
        if (teardown_) teardown_->Suspend(order.suspended());
        break;
      case internal::ToKeeper::kLeaseEndNs:
        SetLease(order.lease_end_ns());
        break;
      case internal::ToKeeper::BODY_NOT_SET:
        break;
    }
  }

  void Begin(internal::SpawnRanks ranks) {
    to_spawn_ = std::move(ranks);
    spawned_count_ = 0;
    all_succeeded_ = true;
    teardown_.emplace(loop_->Io(), standbys_,
                      [this](const internal::FromKeeper& news) { Tell(news); });
    for (const internal::RankToSpawn& rank : to_spawn_.ranks()) relay_.Expect(rank.rank());
    SpawnNext();
  }

  /// One a turn, so that a stop can come in between.
  void SpawnNext() {
    if (!IsSpawning()) return;
    const auto position = static_cast<std::uint32_t>(spawned_count_);
    const internal::RankToSpawn& rank = to_spawn_.ranks(spawned_count_++);
    internal::FromKeeper news;
    try {
      Standbys::Promotion promotion = standbys_.Promote(position, to_spawn_, rank);
      SpawnedRank spawned =
          promotion.rank ? *std::move(promotion.rank) : SpawnRank(to_spawn_, rank);
      news.mutable_spawned()->set_cold_reason(promotion.cold_reason);
      ranks_.emplace(spawned.pid, rank.rank());
      teardown_->AddRank(spawned.pid);
      relay_.OnSpawned(rank.rank(), spawned.pid);
      news.mutable_spawned()->set_rank(rank.rank());
      news.mutable_spawned()->set_pid(spawned.pid);
      news.mutable_spawned()->set_has_stdin(spawned.streams.size() > 2);
      Tell(news, std::move(spawned.streams));
    } catch (const std::system_error& error) {
      news.mutable_not_spawned()->set_rank(rank.rank());
      news.mutable_not_spawned()->set_error(error.code().value());
      news.mutable_not_spawned()->set_problem(error.what());
      Tell(news);
      to_spawn_.Clear();
      all_succeeded_ = false;
    }
    if (IsSpawning()) {
      Post(loop_->Io(), [this] { SpawnNext(); });
    } else {
      Reap();
    }
  }

  void Stop(int signal) {
    if (IsSpawning()) all_succeeded_ = false;
    to_spawn_.Clear();
    Reap();  // A rank that has already died did so on its own.
    if (teardown_) teardown_->Stop(signal);
  }

  void Reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
      const auto rank = ranks_.extract(pid);
      if (!rank) {
        standbys_.OnReaped(pid, status);
        continue;
      }
      relay_.OnEnded(rank.mapped());
      if (status != 0 || teardown_->HasSignalled()) all_succeeded_ = false;
      internal::FromKeeper news;
      news.mutable_reaped()->set_rank(rank.mapped());
      news.mutable_reaped()->set_wait_status(status);
      news.mutable_reaped()->set_was_stopped(teardown_->HasSignalled());
      Tell(news);
    }
    if (!teardown_ || IsSpawning() || !ranks_.empty()) return;
    if (pid < 0 || standbys_.AreOnlyChildren()) {
      teardown_.reset();
      relay_.Clear();
      internal::FromKeeper news;
      news.set_idle(true);
      Tell(news);
    } else {
      teardown_->OnLeftovers(all_succeeded_);
    }
  }

  void SetLease(std::int64_t end_ns) {
    if (end_ns == 0) {
      lease_.Cancel();
      return;
    }
    lease_.StartAt(Clock::time_point(std::chrono::nanoseconds(end_ns)), [this] {
      internal::FromKeeper news;
      news.set_lease_ran_out(true);
      Tell(news);
      Stop(SIGKILL);
    });
  }

  [[nodiscard]] bool IsSpawning() const { return spawned_count_ < to_spawn_.ranks_size(); }

  /// Each leads its own process group.
  [[nodiscard]] std::vector<pid_t> RankPids() const {
    std::vector<pid_t> pids;
    pids.reserve(ranks_.size());
    for (const auto& [pid, rank] : ranks_) pids.push_back(pid);
    return pids;
  }

  void Tell(const internal::FromKeeper& news, std::vector<UniqueFd> descriptors = {}) {
    agent_.Send(Framed(news), std::move(descriptors));
  }

  EventLoop* loop_;
  FrameSocket agent_;
  SignalWatcher children_;
  Timer lease_;
  Standbys standbys_;
  SignalRelay relay_;
  internal::SpawnRanks to_spawn_;
  int spawned_count_ = 0;
  std::unordered_map<pid_t, Rank> ranks_;
  bool all_succeeded_ = false;
  /// From an attempt's start until none of its processes is left.
  std::optional<Teardown> teardown_;
};

std::filesystem::path MakeRuntimeFolder() {
  // A Unix socket's path may have 107 bytes.
  constexpr std::size_t kLongestParent = 80;
  const char* preferred = std::getenv("TMPDIR");
  for (const std::string_view parent : {preferred ? preferred : "", "/tmp", "/dev/shm"}) {
    if (!parent.starts_with('/') || parent.size() > kLongestParent) continue;
    std::string folder = std::string(parent) + "/dslaunch-XXXXXX";
    if (::mkdtemp(folder.data()) != nullptr) return folder;
  }
  ThrowErrno("cannot make a folder in $TMPDIR, /tmp or /dev/shm");
}

[[noreturn]] void RunKeeper(UniqueFd socket, const std::filesystem::path& runtime_folder) {
  ::setsid();
  // `pkill dslaunch` must leave the one process that can clean up after it.
  ::prctl(PR_SET_NAME, "dsl-keeper");
  const AllSignalsBlocked blocked;
  BecomeSubreaper();
  // Even if someone has stopped it, it must clean up after the agent.
  ::prctl(PR_SET_PDEATHSIG, SIGCONT);
  // The agent's connection to the coordinator must close when the agent dies.
  CloseOtherDescriptors(socket.Get());

  int status = 0;
  try {
    EventLoop loop;
    Keeper keeper(loop, std::move(socket));  // NOLINT(misc-const-correctness): events change it.
    loop.Run();
  } catch (const std::exception& error) {
    static_cast<void>(WriteAll(STDERR_FILENO, std::string(error.what()) + '\n'));
    status = exit_status::kLauncher;
  }
  KillDescendantsAndWait();
  std::error_code ignored;
  remove_all(runtime_folder, ignored);
  std::_Exit(status);
}

}  // namespace

KeeperProcess ForkKeeper() {
  BecomeSubreaper();
  auto [ours, theirs] = MakeSocketPair();
  KeeperProcess keeper{.socket = std::move(ours), .runtime_folder = MakeRuntimeFolder()};
  keeper.pid = ::fork();
  if (keeper.pid == 0) RunKeeper(std::move(theirs), keeper.runtime_folder);
  if (keeper.pid < 0) ThrowErrno("cannot fork the keeper");
  return keeper;
}

}  // namespace dslaunch
