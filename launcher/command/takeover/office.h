#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "launcher/base/event_loop.h"
#include "launcher/command/run/frontend.h"
#include "launcher/command/takeover/council_place.h"
#include "launcher/command/takeover/mirror.h"
#include "launcher/coordinator/council/journal.h"
#include "launcher/coordinator/council/recruiter.h"
#include "launcher/wire/council/deputy_process.h"

namespace dslaunch {

/// All that a coordinator needs so that the job outlives it: the journal, the rest of the council,
/// and a deputy on this machine.
class Office {
 public:
  /// The place must lead, and outlive it. `on_deposed` must end the process, which leaves the rest
  /// to the deputy.
  Office(EventLoop& loop, CouncilPlace& place, std::function<void()> on_deposed);
  Office(const Office&) = delete;
  Office& operator=(const Office&) = delete;
  /// Ends the deputy.
  ~Office();

  [[nodiscard]] Journal& GetJournal() { return journal_; }
  [[nodiscard]] bool IsAtHome() const;

  /// For a successor. Returns once the council has agreed.
  void TakeOver();

  /// What this coordinator's Frontend needs to know.
  [[nodiscard]] Tenure GetTenure();

  /// For the job's first coordinator, which gives what the Frontend does not know.
  void Found(const JobDescription& job, const Frontend& frontend, internal::Charter charter);

  /// The frontend must outlive the job.
  [[nodiscard]] Recruiter& Open(const JobDescription& job, Frontend& frontend);
  /// Calls `on_deposed`, after leaving word of a stop that the council may not have.
  void Resign();
  /// The job has ended, whoever leads from now on.
  void OnFinished();
  /// Once the job's record is written. Ends the council, and waits until the launching machine has
  /// the job's output and ending.
  void Close(Frontend& frontend);

 private:
  /// For a successor on another machine. In the background, as the user's ssh may be slow.
  void NoteSshDestination(const JobDescription& job);
  void OnEnding();
  /// Goes alone as soon as the council takes too long over anything.
  void WatchCommits();
  void GoAlone();
  void LeaveWordOfStop();
  /// In a shared folder, a successor shows even when no council can be reached.
  [[nodiscard]] bool HasSuccessorsRecord() const;
  void Linger(MirrorServer& mirror);
  void StartDeputy();

  EventLoop* loop_;
  CouncilPlace* place_;
  std::function<void()> on_deposed_;
  Journal journal_;
  std::optional<Recruiter> recruiter_;
  std::optional<DeputyProcess> deputy_;
  Timer next_deputy_;
  int early_deputy_exits_ = 0;  ///< In a row.
  Timer commit_watch_;
  Mailbox mailbox_;
  bool has_asked_ssh_ = false;
  bool is_ending_ = false;
  bool owes_stop_ = false;  ///< The ending has not been committed.
  std::optional<MirrorServer> mirror_;
  std::filesystem::path folder_;
  v1::CouncilFile council_file_;
  bool owes_ending_ = false;  ///< To the launching machine.
  bool is_finished_ = false;
};

}  // namespace dslaunch
