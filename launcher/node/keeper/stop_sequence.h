#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/process_stat.h"
#include "launcher/base/timer.h"
#include "launcher/node/keeper/wrappers.h"

namespace dslaunch {

/// Asks a node's processes to stop, each once, in the order that lets a rank save. The program
/// gets the signal first, with the shells that it runs in. What it may still need gets it when the
/// program has ended: its children, its shell's background jobs, a `tee` behind it, and daemons.
/// A wrapper that we do not know dies of the signal, and so uncovers the program.
class StopSequence {
 public:
  /// Begins at once, on the descendants of `keeper`. `ranks` includes those that have ended.
  StopSequence(boost::asio::io_context& io, pid_t keeper, std::set<pid_t> ranks, int signal,
               std::set<pid_t> standbys = {});

  /// What was started in answer to the signal is left alone until this is called.
  void EndCleanUp() { spares_clean_up_ = false; }

 private:
  /// A rank's processes are signalled in this order.
  enum class Turn : std::uint8_t { kForeground, kBackground, kDetached };

  /// What is settled when a process is first seen, since its parent may die.
  struct Standing {
    pid_t rank = 0;  ///< 0 for a daemon that has left its rank's session.
    Turn turn = Turn::kForeground;
    bool is_filter = false;
    bool is_clean_up = false;
    bool is_signalled = false;
    bool answers_signal = false;
    std::optional<Clock::time_point> unneeded_since;
  };

  /// The live processes, at one step.
  struct Scene {
    Scene(pid_t keeper, const std::set<pid_t>& standbys);

    std::vector<ProcessStat> processes;
    std::map<pid_t, std::vector<pid_t>> children;
    std::multimap<std::string, const ProcessStat*> pipe_writers;
  };

  /// A process with nothing but wrappers above it.
  struct Candidate {
    const ProcessStat* process;
    Standing* standing;
    Wrapper kind;
  };

  void Step();
  [[nodiscard]] Standing Meet(const ProcessStat& process, const Scene& scene) const;
  [[nodiscard]] bool IsFilter(const ProcessStat& process, const Scene& scene) const;
  [[nodiscard]] std::vector<Candidate> FindCandidates(const Scene& scene);
  [[nodiscard]] std::map<pid_t, Turn> FindTurns(const std::vector<Candidate>& candidates,
                                                const Scene& scene) const;
  [[nodiscard]] static bool MayYetEndByItself(const Candidate& candidate, const Scene& scene);
  void Signal(const Candidate& candidate);

  pid_t keeper_;
  std::set<pid_t> ranks_;
  std::set<pid_t> standbys_;  ///< They are left alone.
  int signal_;
  bool spares_clean_up_ = true;
  std::map<pid_t, Standing> standings_;
  std::set<pid_t> answering_ranks_;  ///< Those in which a handler has got the signal.
  Duration pause_{2};
  Timer next_step_;
};

}  // namespace dslaunch
