// Ranks are looked at on threads that nobody waits for. A read of a process that is stuck in a
// driver, or of its files on a dead server, may never return, and the agent must go on.
#include "launcher/node/inspect/stack_collector.h"

#include <csignal>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/proc.h"
#include "launcher/base/timer.h"
#include "launcher/model/diagnosis/stacks.h"
#include "launcher/node/inspect/process_state.h"
#include "launcher/node/inspect/stack_handler.h"
#include "launcher/node/inspect/stack_look.h"

namespace dslaunch {
namespace {

constexpr int kMostThreads = 16;
/// Leaves time for the ways that need no tool.
constexpr Duration kTimeForTools = kLongestCollection - std::chrono::seconds(8);
constexpr Duration kTimeForAll = kLongestCollection - std::chrono::seconds(1);

/// All that the threads touch. It lives as long as the last of them.
struct Backlog {
  LookContext context;
  std::mutex mutex;
  std::deque<Look> looks;
  int threads = 0;
  std::function<void(v1::RankStack)> deliver;  ///< Empty once the collector is gone.
};

void WorkOff(Backlog& backlog) {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, nullptr);
  std::unique_lock lock(backlog.mutex);
  while (backlog.deliver && !backlog.looks.empty()) {
    const Look look = backlog.looks.front();
    backlog.looks.pop_front();
    lock.unlock();
    v1::RankStack stack = LookAt(look, backlog.context);
    lock.lock();
    if (backlog.deliver) backlog.deliver(std::move(stack));
  }
  --backlog.threads;
}

}  // namespace

struct StackCollector::State {
  struct Request {
    explicit Request(boost::asio::io_context& loop) : deadline(loop) {}

    std::map<Rank, pid_t> missing;
    std::vector<v1::RankStack> stacks;
    std::function<void(std::vector<v1::RankStack>)> done;
    Timer deadline;
  };

  void Enqueue(const Look& look) {
    // Two debuggers cannot attach to one process, so overlapping requests share a look.
    if (!in_progress.insert(look.rank.rank).second) return;
    const std::scoped_lock lock(backlog->mutex);
    backlog->looks.push_back(look);
    if (backlog->threads == kMostThreads) return;
    try {
      std::thread([shared = backlog] { WorkOff(*shared); }).detach();
      ++backlog->threads;
    } catch (const std::system_error&) {
      return;  // The threads that there are will get to it, or else the deadline.
    }
  }

  void Take(const v1::RankStack& stack) {
    in_progress.erase(stack.rank());
    for (auto request = requests.begin(); request != requests.end(); ++request) {
      if (request->missing.erase(stack.rank()) == 0) continue;
      request->stacks.push_back(stack);
      if (request->missing.empty()) FinishAfter(request, Duration::zero());
    }
  }

  void FinishAfter(std::list<Request>::iterator request, Duration delay) {
    request->deadline.StartAfter(delay, [this, request] {
      std::vector<v1::RankStack> stacks = std::move(request->stacks);
      for (const auto& [rank, pid] : request->missing) {
        stacks.emplace_back().set_rank(rank);
        stacks.back().set_state(ReadState(pid));
        stacks.back().set_problem("looking at it took too long; it may be stuck in the kernel");
      }
      const auto done = std::move(request->done);
      requests.erase(request);
      done(std::move(stacks));
    });
  }

  boost::asio::io_context* io = nullptr;
  std::shared_ptr<Backlog> backlog = std::make_shared<Backlog>();
  std::list<Request> requests;
  std::set<Rank> in_progress;
};

StackCollector::StackCollector(boost::asio::io_context& io, std::filesystem::path folder,
                               const Environment& environment)
    : state_(std::make_shared<State>()) {
  state_->io = &io;
  state_->backlog->context.folder = std::move(folder);
  state_->backlog->context.environment = environment;
  state_->backlog->deliver = [&io, weak = std::weak_ptr(state_)](v1::RankStack stack) {
    Post(io, [weak, result = std::move(stack)] {
      if (const auto state = weak.lock()) state->Take(result);
    });
  };
}

StackCollector::~StackCollector() {
  state_->backlog->context.is_cancelled = true;
  const std::scoped_lock lock(state_->backlog->mutex);
  state_->backlog->deliver = nullptr;
}

void StackCollector::PrepareRank(Rank /*rank*/, Environment& variables) {
  variables[std::string(kStackFolderVariable)] = state_->backlog->context.folder;
}

void StackCollector::Collect(std::vector<WatchedRank> ranks, v1::Survey::Kind kind,
                             std::function<void(std::vector<v1::RankStack>)> done) {
  const auto request = state_->requests.emplace(state_->requests.end(), *state_->io);
  request->done = std::move(done);
  state_->FinishAfter(request, ranks.empty() ? Duration::zero() : kTimeForAll);
  const Clock::time_point tools_end = Clock::now() + kTimeForTools;
  for (const WatchedRank& rank : std::exchange(ranks, {})) {
    request->missing.emplace(rank.rank, rank.pid);
    state_->Enqueue({.rank = rank, .kind = kind, .tools_end = tools_end});
  }
}

}  // namespace dslaunch
