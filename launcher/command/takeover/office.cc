#include "launcher/command/takeover/office.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "launcher/base/signal_watcher.h"
#include "launcher/base/system.h"
#include "launcher/command/records/council_file.h"
#include "launcher/command/records/job_folder.h"
#include "launcher/command/run/fleet_plan.h"
#include "launcher/command/takeover/charter.h"

namespace dslaunch {
namespace {

constexpr Duration kDeputyPause{250};
/// How long a job that must end waits for the council.
constexpr Duration kCommitPatience = std::chrono::seconds(2);
constexpr Duration kCommitWatchPause{250};

/// The folder may be on a file server behind the same broken network. False if it takes too long.
bool AskFolder(std::function<bool()> work) {
  constexpr Duration kFolderPatience = std::chrono::seconds(1);
  std::packaged_task<bool()> task(std::move(work));
  std::future<bool> answer = task.get_future();
  std::thread(std::move(task)).detach();
  return answer.wait_for(kFolderPatience) == std::future_status::ready && answer.get();
}

/// So many takeovers in so short a time mean that the journal itself kills whoever replays it.
bool IsCrashLoop(const std::vector<v1::Takeover>& takeovers) {
  constexpr std::size_t kTakeovers = 8;
  constexpr double kSeconds = 60;
  return takeovers.size() >= kTakeovers &&
         takeovers.back().seconds() - takeovers[takeovers.size() - kTakeovers].seconds() < kSeconds;
}

}  // namespace

Office::Office(EventLoop& loop, CouncilPlace& place, std::function<void()> on_deposed)
    : loop_(&loop),
      place_(&place),
      on_deposed_(std::move(on_deposed)),
      journal_(loop.Io(), place.GetChamber(), place.GetAppointment().job_id(), place.BeganAt()),
      next_deputy_(loop.Io()),
      commit_watch_(loop.Io()),
      mailbox_(loop.Io()) {
  journal_.OnEnding([this] { OnEnding(); });
  place.GetChamber().Observe([this] {
    if (is_finished_) return;
    if (!place_->GetChamber().GetCouncil().Leads()) Resign();
    journal_.Review();
    if (recruiter_) recruiter_->Review();
  });
}

Office::~Office() {
  place_->GetChamber().Observe(nullptr);
  if (deputy_) deputy_->Kill();
}

bool Office::IsAtHome() const {
  return journal_.Epoch() == 1 ||
         journal_.GetCharter().home().id() == place_->GetChamber().Self().id();
}

void Office::TakeOver() {
  const std::vector<v1::Takeover>& earlier = journal_.Takeovers();
  if (!IsCrashLoop(earlier)) StartDeputy();
  internal::Record record;
  v1::Takeover& takeover = *record.mutable_takeover();
  takeover.set_host(place_->GetChamber().Self().host());
  takeover.set_previous_host(earlier.empty() ? journal_.GetCharter().home().host()
                                             : earlier.back().host());
  takeover.set_seconds(std::chrono::duration<double>(journal_.Now().time_since_epoch()).count());
  journal_.Add(std::move(record));
  journal_.WhenCommitted([this] { loop_->Stop(); });
  loop_->Run();
}

Tenure Office::GetTenure() {
  Tenure tenure{.gate = &journal_,
                .epoch = journal_.Epoch(),
                .is_at_home = IsAtHome(),
                .has_other_machines = place_->HasOtherMachines()};
  if (tenure.epoch == 1) return tenure;
  tenure.started_at_unix_ms = journal_.GetCharter().started_at_unix_ms();
  if (const std::string& folder = journal_.GetCharter().job_folder(); IsOurFolder(folder)) {
    tenure.folder = folder;
  }
  return tenure;
}

void Office::Found(const JobDescription& job, const Frontend& frontend, internal::Charter charter) {
  const Listing& listing = frontend.GetListing();
  charter.set_started_at_unix_ms(listing.Record().report().started_at_unix_ms());
  charter.set_log_folder(listing.Record().report().log_dir());
  if (!listing.Folder().empty()) charter.set_job_folder(absolute(listing.Folder()).native());
  *charter.mutable_home() = place_->GetChamber().Self();
  internal::Record record;
  *record.mutable_charter() = WithJob(std::move(charter), job);
  journal_.Add(std::move(record));
  journal_.Propose();
  StartDeputy();
}

Recruiter& Office::Open(const JobDescription& job, Frontend& frontend) {
  Listing& listing = frontend.GetListing();
  folder_ = listing.Folder();
  const OutputOptions output = LastingOutput(job);
  council_file_.set_launching_host(HostName());
  council_file_.set_report_file(output.report_file.native());
  council_file_.set_junit_file(output.junit_file.native());
  // As a signal, since the coordinator that is to take it has yet to replay the journal.
  if (journal_.Epoch() > 1 && !folder_.empty() &&
      AskFolder([folder = folder_] { return IsStopOwed(folder); })) {
    ::kill(::getpid(), SIGTERM);
  }
  if (!IsAtHome()) {
    // Joined nodes each get the ending, and only a shared folder has that file here.
    owes_ending_ = job.method != LaunchMethod::kJoin && !ReadCouncilFile(folder_);
    mirror_.emplace(loop_->Io(), place_->GetPorter(), folder_, journal_.Epoch());
    mirror_->SetRecord(listing.Record());
    place_->GetPorter().Serve(Errand::kControl,
                              [&listing](UniqueFd client) { listing.Adopt(std::move(client)); });
  }
  const auto on_succession = [this, &listing, &job](const v1::Succession& succession) {
    *council_file_.mutable_succession() = succession;
    if (mirror_) {
      mirror_->SetSuccession(succession);
    } else if (succession.councillors_size() > 1) {
      listing.KeepCouncilFile(council_file_);
      NoteSshDestination(job);
    }
  };
  // Slurm ends the whole step with srun, and that is on this machine.
  // And no successor can go on with piped input, so a short outage must not bring one.
  const bool has_piped_input = journal_.GetCharter().has_stdin() && ::isatty(STDIN_FILENO) == 0;
  const bool appoints =
      place_->HasOtherMachines() && job.method != LaunchMethod::kSrun && !has_piped_input;
  return recruiter_.emplace(loop_->Io(), place_->GetChamber(),
                            Recruiter::Options{.appointment = place_->GetAppointment(),
                                               .began_at = journal_.BeganAt(),
                                               .appoints = appoints,
                                               .on_succession = on_succession});
}

void Office::NoteSshDestination(const JobDescription& job) {
  if (job.method != LaunchMethod::kSsh || std::exchange(has_asked_ssh_, true)) return;
  std::thread([this, job, send = mailbox_.MakeSender()] {
    try {
      internal::Record record;
      record.set_ssh_destination(SampleSshDestination(job));
      send([this, record] { journal_.Add(record); });
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it then starts no node.
    }
  }).detach();
}

void Office::Resign() {
  LeaveWordOfStop();
  on_deposed_();
}

// Only the launching machine can see to it that a successor ends the job too.
void Office::OnEnding() {
  if (is_finished_ || !IsAtHome() || !place_->HasOtherMachines()) return;
  if (std::exchange(is_ending_, true)) return;
  owes_stop_ = true;
  journal_.WhenCommitted([this] { owes_stop_ = false; });
  WatchCommits();
}

void Office::WatchCommits() {
  commit_watch_.StartAfter(kCommitPatience, [this] { GoAlone(); });
  journal_.WhenCommitted([this] {
    if (journal_.IsAlone() || is_finished_) return;
    commit_watch_.StartAfter(kCommitWatchPause, [this] { WatchCommits(); });
  });
}

void Office::GoAlone() {
  spdlog::warn(
      "most of the machines that hold the job's journal do not answer; ending the job on the nodes "
      "that do, and on any others once they can be reached");
  LeaveWordOfStop();
  journal_.GoAlone();
}

void Office::LeaveWordOfStop() {
  if (!std::exchange(owes_stop_, false) || folder_.empty()) return;
  AskFolder([folder = folder_] {
    OweStop(folder);
    return true;
  });
}

bool Office::HasSuccessorsRecord() const {
  return !folder_.empty() && AskFolder([folder = folder_] {
    const std::optional<v1::JobRecord> record = ReadRecord(folder);
    return record && record->machine().host() != ThisMachine().host();
  });
}

void Office::OnFinished() {
  // Its ending is the true one, and must not be overwritten.
  if (journal_.IsAlone() && !journal_.IsAllCommitted() && HasSuccessorsRecord()) Resign();
  is_finished_ = true;
  commit_watch_.Cancel();
  if (recruiter_) recruiter_->Stop();
}

void Office::Close(Frontend& frontend) {
  frontend.Retire();
  next_deputy_.Cancel();
  if (deputy_) deputy_->Kill();
  if (!place_->HasOtherMachines()) return;
  std::optional<bool> may_go_on;
  place_->GetChamber().Dissolve([&](bool is_unheard) {
    may_go_on = is_unheard;
    loop_->Stop();
  });
  while (!may_go_on) loop_->Run();
  Listing& listing = frontend.GetListing();
  if (mirror_) {
    mirror_->SetRecord(listing.Record());
    listing.StopServing();
    if (owes_ending_ && listing.Record().report().attempts() > 0) Linger(*mirror_);
  } else if (!*may_go_on) {
    listing.DropCouncilFile();
  } else if (!folder_.empty()) {
    // The others will end the job once more, and then wait for this machine.
    try {
      StartEnvoy(folder_, place_->Listener());
    } catch (const std::system_error& error) {
      spdlog::debug("{}", error.what());
    }
  }
}

void Office::Linger(MirrorServer& mirror) {
  Timer patience(loop_->Io());
  patience.StartAfter(kLongestSeparation, [this] { loop_->Stop(); });
  const SignalWatcher signals(loop_->Io(), std::array{SIGINT, SIGTERM},
                              [this](int) { loop_->Stop(); });
  mirror.WhenCollected([this] { loop_->Stop(); });
  loop_->Run();
}

void Office::StartDeputy() {
  internal::DeputyOrders orders;
  *orders.mutable_appointment() = place_->GetAppointment();
  orders.set_understudied_pid(::getpid());
  orders.set_job_began_ns(std::chrono::nanoseconds(journal_.BeganAt().time_since_epoch()).count());
  const auto again = [this, started_at = Clock::now()] {
    constexpr int kMostEarlyExits = 5;
    early_deputy_exits_ =
        Clock::now() < started_at + std::chrono::seconds(2) ? early_deputy_exits_ + 1 : 0;
    if (early_deputy_exits_ == kMostEarlyExits) {
      spdlog::warn(
          "the job may not outlive this process, as each new deputy exits at once; has dslaunch "
          "been upgraded or removed?");
    }
    next_deputy_.StartAfter(
        early_deputy_exits_ < kMostEarlyExits ? kDeputyPause : std::chrono::minutes(1),
        [this] { StartDeputy(); });
  };
  try {
    deputy_.emplace(loop_->Io(), orders,
                    std::vector{place_->Listener(), place_->GetChamber().ArchiveDescriptor()},
                    DeputyProcess::Events{.on_answer = [](std::string_view) {}, .on_exit = again});
  } catch (const std::system_error& error) {
    spdlog::warn("the job will not outlive this process, for want of a deputy: {}", error.what());
  }
}

}  // namespace dslaunch
