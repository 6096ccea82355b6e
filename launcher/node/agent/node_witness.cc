#include "launcher/node/agent/node_witness.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <system_error>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/model/diagnosis/gpu_faults.h"

namespace dslaunch {
namespace {

/// A failing GPU can block NVML for minutes. This is less than the peers' wait for a culprit.
constexpr Duration kCensusLimit = std::chrono::seconds(3);

Environment PickSettings(const Environment& variables) {
  constexpr std::array kNames = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",
                                 "HIP_VISIBLE_DEVICES",  "ROCR_VISIBLE_DEVICES",
                                 "NCCL_SOCKET_IFNAME",   "GLOO_SOCKET_IFNAME"};
  Environment settings;
  for (const char* name : kNames) {
    if (const auto found = variables.find(name); found != variables.end()) settings.insert(*found);
  }
  return settings;
}

}  // namespace

NodeWitness::NodeWitness(boost::asio::io_context& io, const NodePlan& plan,
                         const v1::Assignment& assignment)
    : io_(&io),
      known_gpus_(plan.Gpus()),
      shared_settings_(PickSettings(plan.BaseEnvironment())),
      interface_(assignment.interface()),
      census_limit_(io) {}

void NodeWitness::PrepareRank(Rank rank, const Environment& variables) {
  Environment& settings = settings_[rank] = PickSettings(variables);
  settings.insert(shared_settings_.begin(), shared_settings_.end());
}

void NodeWitness::Testify(v1::RankEnded ended, pid_t pid, int wait_status, Done done) {
  const bool has_failed = wait_status != 0 && !ended.was_stopped();
  if (has_failed) {
    const std::vector<std::string> lines(ended.last_lines().begin(), ended.last_lines().end());
    ended.set_evidence(kernel_.About({.rank = ended.rank(), .pid = pid}, wait_status, lines));
  }
  const bool is_suspect = has_failed || (ended.was_stopped() && is_cause_unknown_);
  if (is_suspect) AddSettings(ended);
  if (!is_suspect || !NeedsCensus(ended)) {
    done(std::move(ended));
    return;
  }
  WithCensus([this, ended = std::move(ended), done = std::move(done)]() mutable {
    const Environment& own = settings_.at(ended.rank());
    AddGpuFacts(census_, kernel_.Xids(), ended.rank(), own, *ended.mutable_node());
    ended.mutable_node()->set_ranks_with_these_gpus(static_cast<std::uint32_t>(
        std::ranges::count_if(settings_, [&](const auto& other) { return other.second == own; })));
    done(std::move(ended));
  });
}

void NodeWitness::AddSettings(v1::RankEnded& ended) const {
  const Environment& own = settings_.at(ended.rank());
  v1::NodeFacts& facts = *ended.mutable_node();
  facts.set_interface(interface_);
  facts.set_nccl_interface(Lookup(own, "NCCL_SOCKET_IFNAME").value_or(""));
  facts.set_gloo_interface(Lookup(own, "GLOO_SOCKET_IFNAME").value_or(""));
  if (struct statvfs space{}; ::statvfs("/dev/shm", &space) == 0) {
    facts.set_shm_bytes(space.f_blocks * space.f_frsize);
    facts.set_shm_free_bytes(space.f_bavail * space.f_frsize);
  }
}

bool NodeWitness::NeedsCensus(const v1::RankEnded& ended) {
  // A rank that waits on a dead GPU says nothing.
  const bool may_have_waited =
      ended.was_stopped() && (!known_gpus_.empty() || ::access("/dev/nvidiactl", F_OK) == 0);
  return may_have_waited || ConcernsGpus(ended) ||
         std::ranges::any_of(kernel_.Xids(), [](const LoggedXid& logged) {
           return IsHardwareXid(logged.xid.code);
         });
}

void NodeWitness::WithCensus(std::function<void()> use) {
  // Ranks end in bursts, and one look serves them all.
  const bool is_fresh = census_at_ && Clock::now() - *census_at_ < kCensusLimit;
  const bool is_under_way = census_work_ && census_work_->IsRunning();
  if (is_fresh || (is_under_way && awaiting_census_.empty())) {  // The second has been given up.
    use();
    return;
  }
  awaiting_census_.push_back(std::move(use));
  if (is_under_way) return;
  census_limit_.StartAfter(kCensusLimit, [this] { OnCensus({.gpus = known_gpus_}); });
  try {
    census_work_.emplace(
        *io_,
        [this, known = known_gpus_, ranks = started_]() -> BlockingTask::Sequel {
          return [this, census = TakeGpuCensus(known, ranks)] { OnCensus(census); };
        },
        [](const BlockingTask::Sequel& sequel) { sequel(); });
  } catch (const std::system_error&) {
    OnCensus({.gpus = known_gpus_});  // Out of threads: the news matters more than its details.
  }
}

void NodeWitness::OnCensus(GpuCensus census) {
  census_limit_.Cancel();
  census_ = std::move(census);
  census_at_ = Clock::now();
  for (const std::function<void()>& use : std::exchange(awaiting_census_, {})) use();
}

}  // namespace dslaunch
