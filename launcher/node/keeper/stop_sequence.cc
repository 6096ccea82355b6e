#include "launcher/node/keeper/stop_sequence.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

namespace dslaunch {
namespace {

constexpr Duration kLongestStepPause{100};

/// For a filter to pass on its last lines, and for a runner to follow its command.
constexpr Duration kTimeToFollow = std::chrono::seconds(1);

/// Every Python catches SIGINT, so that one says nothing.
bool HasOwnHandler(const ProcessStat& process, int signal) {
  return process.Catches(SIGTERM) || (signal != SIGINT && process.Catches(signal));
}

/// A shell makes its background jobs ignore both signals. bash itself always ignores SIGQUIT, and
/// programs take SIGINT back.
bool IsBackgroundJob(const ProcessStat& process) {
  return process.Ignores(WrapperKindOf(process) == Wrapper::kShell ? SIGINT : SIGQUIT);
}

/// The kernel would merge it into a signal of Slurm's that is still pending, and a shielded process
/// would drop both. Signals for a thread wait apart, so it goes to the main one if that can take
/// it.
void SendUnmerged(const ProcessStat& process, int signal) {
  if (process.threads > 1 && (process.Blocks(signal) || process.state == 'Z')) {
    ::kill(process.pid, signal);
  } else {
    ::syscall(SYS_tgkill, process.pid, process.pid, signal);
  }
}

}  // namespace

StopSequence::Scene::Scene(pid_t keeper, const std::set<pid_t>& standbys)
    : processes(ReadLiveDescendants(keeper, standbys)) {
  for (const ProcessStat& process : processes) {
    children[process.parent].push_back(process.pid);
    for (const char* output : {"fd/1", "fd/2"}) {
      std::string link = ReadProcLink(process.pid, output);
      if (link.starts_with("pipe:")) pipe_writers.emplace(std::move(link), &process);
    }
  }
}

StopSequence::StopSequence(boost::asio::io_context& io, pid_t keeper, std::set<pid_t> ranks,
                           int signal, std::set<pid_t> standbys)
    : keeper_(keeper),
      ranks_(std::move(ranks)),
      standbys_(std::move(standbys)),
      signal_(signal),
      next_step_(io) {
  Step();
  // A stopped process acts on no other signal, and a stopped helper would hold its program up.
  for (const auto& [pid, standing] : standings_) ::kill(pid, SIGCONT);
}

void StopSequence::Step() {
  const Scene scene(keeper_, standbys_);
  for (const ProcessStat& process : scene.processes) {
    if (!standings_.contains(process.pid)) standings_.emplace(process.pid, Meet(process, scene));
  }
  const std::vector<Candidate> candidates = FindCandidates(scene);
  const std::map<pid_t, Turn> turns = FindTurns(candidates, scene);
  const bool only_daemons_are_left = turns.size() == turns.count(0);
  for (const Candidate& candidate : candidates) {
    const Standing& standing = *candidate.standing;
    const auto turn = turns.find(standing.rank);
    const bool is_due = (turn == turns.end() || standing.turn <= turn->second) &&
                        (standing.rank != 0 || only_daemons_are_left);
    if (is_due && !standing.is_signalled && !MayYetEndByItself(candidate, scene)) Signal(candidate);
  }
  // Only a child's death is announced, so the rest have to be looked for.
  pause_ = std::min(pause_ * 2, kLongestStepPause);
  next_step_.StartAfter(pause_, [this] { Step(); });
}

StopSequence::Standing StopSequence::Meet(const ProcessStat& process, const Scene& scene) const {
  if (ranks_.contains(process.pid)) return {.rank = process.pid};
  Standing standing{.turn = IsBackgroundJob(process) ? Turn::kBackground : Turn::kForeground,
                    .is_filter = IsFilter(process, scene)};
  if (const auto parent = standings_.find(process.parent); parent != standings_.end()) {
    standing.rank = parent->second.rank;
    // Or a shell would see its command die, and run the next. The commands of bash's `( ... ) &`
    // do not look like background jobs themselves.
    standing.turn = std::max(standing.turn, parent->second.turn);
    standing.is_clean_up = parent->second.is_clean_up || parent->second.answers_signal;
  } else if (ranks_.contains(process.session) || ranks_.contains(process.group)) {
    standing.rank = ranks_.contains(process.session) ? process.session : process.group;
    // If the rank itself is gone, it may have been the wrapper of this very process.
    const auto rank = ReadStat(standing.rank);
    if (rank && rank->IsLive()) standing.turn = Turn::kDetached;
    standing.is_clean_up = answering_ranks_.contains(standing.rank);
  } else {
    standing.is_clean_up = !answering_ranks_.empty();
  }
  return standing;
}

bool StopSequence::IsFilter(const ProcessStat& process, const Scene& scene) const {
  const std::string input = ReadProcLink(process.pid, "fd/0");
  if (!input.starts_with("pipe:") || input == ReadProcLink(process.parent, "fd/0")) {
    return false;
  }
  // In `cat list | train.py` it is the reader that has something to save.
  const auto [first, end] = scene.pipe_writers.equal_range(input);
  return !HasOwnHandler(process, signal_) || std::any_of(first, end, [&](const auto& writer) {
    return HasOwnHandler(*writer.second, signal_);
  });
}

std::vector<StopSequence::Candidate> StopSequence::FindCandidates(const Scene& scene) {
  std::vector<Candidate> candidates;
  std::set<pid_t> wrappers = {keeper_};
  for (const ProcessStat& process : scene.processes) {
    Standing& standing = standings_.at(process.pid);
    const bool is_spared = standing.is_clean_up && (spares_clean_up_ || process.parent != keeper_);
    if (is_spared || !wrappers.contains(process.parent)) continue;
    Wrapper kind = WrapperKindOf(process);
    // system() does this, and counts on the terminal to signal the command.
    if (kind == Wrapper::kNone && process.Ignores(signal_) && WaitsForAChild(process.pid)) {
      kind = Wrapper::kRunner;
    }
    if (kind != Wrapper::kNone && (!standing.is_filter || standing.is_signalled)) {
      wrappers.insert(process.pid);
    }
    candidates.push_back({.process = &process, .standing = &standing, .kind = kind});
  }
  return candidates;
}

std::map<pid_t, StopSequence::Turn> StopSequence::FindTurns(
    const std::vector<Candidate>& candidates, const Scene& scene) const {
  std::map<pid_t, Turn> turns;
  for (const auto& [process, standing, kind] : candidates) {
    if (standing->is_filter) continue;
    Turn turn = standing->turn;
    if (kind != Wrapper::kNone) {
      // A wrapper's trap may need the daemons. But the wrapper may itself be waiting for its
      // background jobs, or for a filter whose pipe a daemon holds open.
      const auto children = scene.children.find(process->pid);
      if (children != scene.children.end() &&
          std::ranges::any_of(children->second,
                              [&](pid_t child) { return standings_.at(child).is_filter; })) {
        continue;
      }
      turn = std::max(turn, Turn::kBackground);
    }
    Turn& earliest = turns.try_emplace(standing->rank, turn).first->second;
    earliest = std::min(earliest, turn);
  }
  return turns;
}

bool StopSequence::MayYetEndByItself(const Candidate& candidate, const Scene& scene) {
  const auto& [process, standing, kind] = candidate;
  if (!standing->is_filter && kind != Wrapper::kRunner) return false;
  const bool is_needed = standing->is_filter
                             ? scene.pipe_writers.contains(ReadProcLink(process->pid, "fd/0"))
                             : scene.children.contains(process->pid);
  if (is_needed || !standing->unneeded_since) standing->unneeded_since = Clock::now();
  return Clock::now() - *standing->unneeded_since < kTimeToFollow;
}

void StopSequence::Signal(const Candidate& candidate) {
  const auto& [process, standing, kind] = candidate;
  // A background job did not choose to ignore SIGINT.
  const int signal =
      process->Ignores(signal_) && process->pid != standing->rank ? SIGTERM : signal_;
  SendUnmerged(*process, signal);
  standing->is_signalled = true;
  standing->answers_signal = process->Catches(signal);
  if (standing->answers_signal) answering_ranks_.insert(standing->rank);
}

}  // namespace dslaunch
