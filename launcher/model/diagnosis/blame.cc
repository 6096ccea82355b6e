#include "launcher/model/diagnosis/blame.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/model/diagnosis/gpu_faults.h"
#include "launcher/model/diagnosis/watchdog_words.h"

namespace dslaunch {
namespace {

constexpr std::array kBrokenConnection = {"connection closed",
                                          "connection reset",
                                          "connection refused",
                                          "broken pipe",
                                          "connection was likely closed",
                                          "got 0 bytes",
                                          "socket closed",
                                          "remote process exited",
                                          "ncclRemoteError",
                                          "software caused connection abort",
                                          "connection timed out",
                                          "communicator was aborted"};

constexpr std::array kWaitedInVain = {
    // NCCL
    "Watchdog caught collective operation timeout",
    // Gloo. Of two ranks whose sizes differ, the one that expected less fails.
    "ms for recv operation to complete", "ms for send operation to complete",
    "Application timeout caused pair closure", "connectFullMesh failed",
    "failed to pass monitoredBarrier", "op.preamble.length <= op.nbytes",
    "Received data size doesn't match expected size",
    // The store, which opens only when rank 0 gets there.
    "client socket has timed out after", "seconds waiting for clients", "wait timeout after",
    "got error: Socket Timeout", "DistStoreError: Socket Timeout",
    "Timed out initializing process group in store based barrier"};

constexpr std::array kCollectiveLibrary = {"gloo", "pair.cc",  "nccl",
                                           "c10d", "TCPStore", "torch.distributed"};

template <typename Phrases>
bool Mentions(std::string_view text, const Phrases& phrases) {
  return std::ranges::any_of(
      phrases, [&](const char* phrase) { return absl::StrContainsIgnoreCase(text, phrase); });
}

std::string LastWords(const v1::RankEnded& end) {
  constexpr int kLines = 4;
  std::string words;
  for (int i = std::max(0, end.last_lines_size() - kLines); i < end.last_lines_size(); ++i) {
    words.append(end.last_lines(i)).append("\n");
  }
  return words;
}

}  // namespace

std::optional<Traceback> ExceptionOf(const v1::RankEnded& end) {
  const std::vector<std::string> recorded = absl::StrSplit(end.traceback(), '\n');
  if (auto found = FindTraceback(recorded)) {
    found->is_surely_uncaught = true;
    return found;
  }
  return FindTraceback(std::vector<std::string>(end.last_lines().begin(), end.last_lines().end()));
}

Blame BlameOf(const v1::RankEnded& end) {
  if (LostItsGpu(end)) return Blame::kOwn;
  const std::optional<Traceback> exception = ExceptionOf(end);
  const std::string text = exception ? exception->details : LastWords(end);
  if (Mentions(text, kWaitedInVain)) return Blame::kWaitedInVain;
  const bool was_aborted = end.was_stopped() || end.signal() == SIGABRT ||
                           end.exit_code() == exit_status::ForSignal(SIGABRT);
  if (!exception && was_aborted && WatchdogGaveUp(end)) return Blame::kWaitedInVain;
  if (!Mentions(text, kBrokenConnection)) return Blame::kOwn;
  return Mentions(text, kCollectiveLibrary) ? Blame::kLostPeer : Blame::kUnclear;
}

bool WasAlreadyFailing(const v1::RankEnded& end, Blame rival) {
  // More output than a warning or two means that the exception was handled.
  constexpr std::size_t kMostLinesAfter = 3;
  // Time for a peer to notice and exit, and then our own wait.
  constexpr std::chrono::duration<double> kOldest = std::chrono::seconds(10) + kCulpritWait;
  const std::optional<Traceback> exception = ExceptionOf(end);
  if (!exception || exception->lines_after > kMostLinesAfter || BlameOf(end) != Blame::kOwn) {
    return false;
  }
  // One that may have been handled must explain the other failure: a peer went away just then.
  return exception->is_surely_uncaught ||
         (rival == Blame::kLostPeer && end.traceback_age_seconds() <= kOldest.count());
}

}  // namespace dslaunch
