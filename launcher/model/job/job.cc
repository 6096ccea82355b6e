#include "launcher/model/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <utility>
#include <variant>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

bool IsRemarkOrLook(const action::Action& action) {
  return std::holds_alternative<action::Say>(action) ||
         std::holds_alternative<action::Warn>(action) ||
         std::holds_alternative<action::AnnounceStall>(action) ||
         std::holds_alternative<action::HintAtSilence>(action) ||
         std::holds_alternative<action::ReadStacks>(action);
}

}  // namespace

Job::Job(JobPolicy policy, const std::vector<std::string>& hosts)
    : policy_(std::move(policy)),
      seating_(policy_, hosts),
      gathering_(policy_, seating_, checks_, actions_),
      budget_(policy_) {}

action::List Job::Apply(const event::Event& event) {
  hindsight_ = {.is_replay = event.has_findings(), .findings = event.findings()};
  was_due_ = NextDeadline().value_or(Clock::time_point::max()) <= event::TimeOf(event.time());
  was_stepping_ = phase_ == Phase::kAttempt && attempt_->IsStepping();
  AdvanceTo(event::TimeOf(event.time()), event::TimeOf(event.awake_since()));
  if (phase_ != Phase::kFinished) Handle(event);
  ConcludeIfOver();
  GrowIfDue();
  if (!verdict_ && phase_ != Phase::kFinished) membership_.Recall(now_, MayRetry());
  has_ordered_ = !std::ranges::all_of(actions_, IsRemarkOrLook);
  return std::exchange(actions_, {});
}

std::vector<event::Event> Job::Sift(event::Event event) {
  *event.mutable_findings() = hindsight_.findings;
  const v1::FromAgent& said = event.node_said().message();
  const bool is_step = said.activity().has_new_collectives() || !said.activity().progress().empty();
  const bool is_glance =
      event.has_stacks_read() && event.stacks_read().kind() == v1::Survey::GLANCE;
  const bool is_routine = is_glance || event.body_case() == event::Event::BODY_NOT_SET ||
                          (said.has_activity() && (was_stepping_ || !is_step));
  const bool is_steady = phase_ == Phase::kAttempt && attempt_->IsUndisturbed();
  if (is_routine && (is_steady || !was_due_) && !has_ordered_ &&
      event.findings().ByteSizeLong() == 0) {
    if (is_step) last_step_ = std::move(event);
    return {};
  }
  if (is_glance) event.mutable_stacks_read()->clear_found();
  std::vector<event::Event> kept;
  if (last_step_) kept.push_back(std::move(*last_step_));
  last_step_.reset();
  kept.push_back(std::move(event));
  return kept;
}

std::optional<Clock::time_point> Job::NextDeadline() const {
  if (phase_ == Phase::kFinished) return std::nullopt;
  const auto job = IsTimeoutHeld() ? std::nullopt : TimeoutAt();
  if (IsBeingDebugged()) return job;
  const auto phase = phase_ == Phase::kAttempt ? attempt_->Deadline() : gathering_.Deadline();
  const auto recall = verdict_ ? std::nullopt : membership_.Deadline(MayRetry());
  std::optional<Clock::time_point> first;
  for (const auto& deadline : {job, phase, recall}) {
    if (deadline && (!first || *deadline < *first)) first = deadline;
  }
  return first;
}

v1::Report Job::MakeReport() const {
  v1::Report report;
  if (phase_ != Phase::kFinished) {
    report.set_status(v1::Report::RUNNING);
  } else if (verdict_) {
    report = ReportOf(*verdict_);
  } else {
    report.set_status(v1::Report::SUCCEEDED);
  }
  report.set_seconds(Seconds(now_.time_since_epoch()));
  report.set_node_count(policy_.max_nodes);
  membership_.Complete(report);
  if (!attempt_) return report;

  const v1::AttemptReport latest = Latest()->MakeReport(now_);
  report.set_attempts(latest.attempt());
  report.set_node_count(latest.node_count());
  report.set_world_size(latest.world_size());
  for (v1::RankReport& rank : Latest()->RanksAsOf(now_)) *report.add_ranks() = std::move(rank);
  for (const std::string& host : seating_.SpareHosts()) report.add_spares(host);
  report.mutable_history()->Assign(history_.begin(), history_.end());
  if (phase_ == Phase::kAttempt) *report.add_history() = latest;
  times_.Complete(report);
  restart_notes_.Complete(report);
  return report;
}

void Job::AdvanceTo(Clock::time_point now, Clock::time_point awake_since) {
  if (IsTimeoutHeld()) time_debugged_ += now - now_;
  if (IsBeingDebugged()) awake_since = now;
  now_ = now;
  const Supervisor::Overdue overdue = phase_ == Phase::kAttempt
                                          ? attempt_->AdvanceTo(now, awake_since)
                                          : Supervisor::Overdue::kNothing;
  if (const auto timeout = TimeoutAt(); timeout && now >= *timeout) {
    Decide(MakeFailure(
               v1::Cause::TIMEOUT, exit_status::kTimeout,
               fmt::format("timed out after {} (--timeout)", FormatDuration(*policy_.timeout))),
           SIGTERM);
  } else if (overdue == Supervisor::Overdue::kBackgroundWork) {
    Decide(BackgroundFailure(policy_.background_timeout), SIGTERM);
  }
  if (overdue == Supervisor::Overdue::kKilledProcesses) GiveUpOnUnkillable();
  if (const auto deadline = gathering_.Deadline(); deadline && now >= *deadline) Gather();
}

void Job::Handle(const event::Event& event) {
  if (event.has_node_said()) OnNodeSaid(event.node_said());
  if (event.has_rendezvous_found()) OnRendezvousFound(event.rendezvous_found());
  if (event.has_stop_signal()) Cancel("dslaunch", event.stop_signal());
  if (event.has_debugging() && attempt_ && attempt_->IsUndisturbed())
    debugging_ = event.debugging();
  if (event.has_abort()) {
    Decide({.cause = event.abort().cause(), .exit_code = event.abort().exit_code()}, SIGTERM);
  }
  if (event.has_stacks_read() && IsCurrent(event.stacks_read().attempt())) {
    attempt_->OnStacksRead(event.stacks_read());
  }
  for (const event::Event::Fault& fault : event.faults().faults()) {
    OnFault(fault.node(), {.host = fault.host(),
                           .reason = fault.reason(),
                           .exit_code = fault.exit_code(),
                           .is_lost = fault.is_lost(),
                           .ranks_gone_at = event::TimeOf(fault.ranks_gone_at()),
                           .may_return = fault.may_return()});
  }
  if (event.has_faults()) Gather();
}

void Job::OnNodeSaid(const event::Event::NodeSaid& said) {
  if (said.message().has_checked() || said.message().has_ready() || said.message().has_health()) {
    if (const auto fault = membership_.OnNodeSaid(said, now_)) OnFault(said.node(), *fault);
    Gather();
  } else if (said.message().has_interrupted()) {
    OnNodeInterrupted(said);
  } else if (said.message().has_restart_news()) {
    restart_notes_.Note(said.host(), said.message(), actions_);
  } else if (IsCurrent(said.message().attempt())) {
    times_.Note(said.node(), said.message());
    attempt_->OnNodeSaid(said.node(), said.message());
  }
}

void Job::OnNodeInterrupted(const event::Event::NodeSaid& said) {
  const NodeId node = said.node();
  const std::string& host = said.host();
  const v1::Interrupted& by = said.message().interrupted();
  if (by.by_user() && !policy_.outlives_nodes) {
    Cancel("dslaunch on " + host, by.signal());
    return;
  }
  const NodeFault fault{.host = host,
                        .reason = "its agent was sent " + SignalName(by.signal()),
                        .exit_code = exit_status::kLauncher,
                        .is_lost = true,
                        .may_return = said.may_return()};
  if (!IsBusy(node)) {
    OnFault(node, fault);
    Gather();
    if (!attempt_ && phase_ != Phase::kFinished) actions_.emplace_back(action::DropNode{node});
  } else if (membership_.TakeOut(node, fault, now_)) {
    leaving_.insert(node);
    Failure failure = NodeFailure(fault);
    failure.outside_signal = by.signal();
    attempt_->Suspect(std::move(failure), Blame::kOwn);
  }
}

void Job::OnFault(NodeId node, const NodeFault& fault) {
  if (membership_.FailTry(node, fault.reason, now_)) return;
  const bool is_news = membership_.TakeOut(node, fault, now_) || leaving_.erase(node) > 0;
  if (!is_news) return;
  // Before the first attempt it is kept, to be told how the job ends.
  if (attempt_) membership_.Drop(node, now_);
  if (IsBusy(node)) {
    if (Latest()->HasProcesses(node)) gathering_.HoldUntil(fault.ranks_gone_at);
    attempt_->State().RecordLoss(node, now_);
    attempt_->Suspect(NodeFailure(fault), Blame::kOwn);
    return;
  }
  if (attempt_) actions_.emplace_back(action::Warn{NodeFailure(fault).cause.message()});
  if (seating_.IsSeated(node)) gathering_.EndMeeting();
}

void Job::OnRendezvousFound(std::uint64_t search) {
  if (!gathering_.IsSearch(search)) return;
  std::vector<Member> members = gathering_.Meeting();
  gathering_.EndMeeting();
  if (seating_.CanGrow()) {
    Gather();
    return;
  }
  const Attempt number = attempt_ ? Latest()->Number() + 1 : 1;
  if (attempt_) {
    actions_.emplace_back(action::Say{fmt::format("starting attempt {}{}", number,
                                                  DescribeChange(Latest()->Members(), members))});
  } else {
    for (const auto& [node, fault] : seating_.Faults()) {
      actions_.emplace_back(
          action::Warn{fmt::format("starting without {}: {}", fault.host, fault.reason)});
      membership_.Drop(node, now_);
    }
  }
  phase_ = Phase::kAttempt;
  times_.BeginAttempt(Seconds(now_.time_since_epoch()));
  debugging_ = event::Event::NO_SESSION;
  const bool has_hinted = attempt_ && attempt_->HasHinted();
  attempt_.emplace(policy_, actions_, hindsight_, number, std::move(members), now_);
  if (has_hinted) attempt_->ForgoHint();
}

void Job::Gather() {
  if (phase_ != Phase::kGathering || !gathering_.Meeting().empty()) return;
  if (const auto failure = gathering_.Review(now_)) Decide(*failure, SIGTERM);
}

void Job::GrowIfDue() {
  if (phase_ != Phase::kAttempt || !attempt_->IsUndisturbed() || IsBeingDebugged() ||
      !seating_.CanGrow() || Latest()->HasSuccesses()) {
    growth_.Hold();
  } else if (auto resize = growth_.Review(*Latest())) {
    attempt_->Suspect(std::move(*resize), Blame::kUnclear);
  }
}

bool Job::MayRetry() const {
  // While ranks are being stopped, it is not yet known whether the job goes on.
  return phase_ == Phase::kGathering ||
         (policy_.outlives_nodes && attempt_ && attempt_->IsUndisturbed());
}

void Job::Cancel(const std::string& who, int signal) {
  const auto is_in_grace = [this] { return phase_ == Phase::kAttempt && attempt_->IsInGrace(); };
  const StopSignals::Meaning meaning = stop_signals_.Add(signal, now_);
  if (meaning == StopSignals::Meaning::kImpatient && is_in_grace()) attempt_->Stop(SIGKILL);
  if (meaning != StopSignals::Meaning::kFirst) return;
  // The same request may merely have reached a rank or an agent before it reached us.
  const bool came_late = !verdict_ && phase_ == Phase::kAttempt && Latest()->Cause() &&
                         Latest()->Cause()->outside_signal == signal &&
                         now_ - Latest()->Cause()->noticed_at < kSameRequest;
  if (came_late) attempt_->State().ForgetCause();
  // SIGPIPE stands for a joined node's closed stdout, and would not stop Python.
  Decide(Cancellation(who, signal), signal == SIGPIPE ? SIGTERM : signal);
  if (signal == SIGINT && is_in_grace()) {
    actions_.emplace_back(action::Say{"stopping the ranks; press Ctrl-C again to kill them"});
  }
}

void Job::Decide(const Failure& verdict, int signal) {
  if (verdict_) {
    if (!later_verdict_) later_verdict_ = verdict;
    return;
  }
  verdict_ = verdict;
  if (phase_ != Phase::kAttempt) {
    Finish();
    return;
  }
  // A failure that was already ending the job stays its cause.
  if (Latest()->Cause() && !WouldRestart()) attempt_->State().MakeCauseFinal();
  attempt_->Cancel(signal);
}

void Job::GiveUpOnUnkillable() {
  std::vector<std::string> hosts;
  for (const Member& member : Latest()->Members()) {
    if (!IsBusy(member.node)) continue;
    hosts.push_back(member.host);
    attempt_->State().RecordLoss(member.node, now_);
    // Whatever is stuck there can never run again, so a restart elsewhere is safe.
    membership_.TakeOut(member.node,
                        {.host = member.host,
                         .reason = "its processes outlived SIGKILL",
                         .exit_code = exit_status::kLauncher},
                        now_);
    leaving_.insert(member.node);
  }
  actions_.emplace_back(action::Warn{fmt::format(
      "processes on {} have outlived SIGKILL by {}; look for a hung disk or GPU driver there",
      ListHosts(hosts, 8), FormatDuration(kUnkillableAfter))});
  // Unless the order never arrived; then only a lease that has run out is proof.
  gathering_.HoldUntil(now_ + policy_.lease);
}

void Job::ConcludeIfOver() {
  if (phase_ != Phase::kAttempt || !Latest()->IsOver()) return;
  phase_ = Phase::kGathering;
  const AttemptState& attempt = attempt_->State();
  const std::optional<Failure> suspected = attempt.Cause();
  attempt_->Conclude(/*was_debugged=*/debugging_ != event::Event::NO_SESSION);
  const std::optional<Failure>& cause = attempt.Cause();
  if (suspected && suspected->is_of_node && !cause) {
    actions_.emplace_back(action::Warn{suspected->cause.message() +
                                       "; its ranks had succeeded, but output may be missing"});
  }
  if (verdict_ && verdict_->cause.kind() == v1::Cause::TIMEOUT && attempt.IsCompleteSuccess()) {
    verdict_ = later_verdict_;
  }
  if (verdict_) verdict_->AddLine(attempt.DescribeSetbacks());
  history_.push_back(attempt.MakeReport(now_));
  times_.EndAttempt(Seconds(attempt.UsefulUntil().time_since_epoch()));
  if (verdict_ && !cause) {
    *history_.back().mutable_cause() = verdict_->cause;
    history_.back().set_exit_code(verdict_->exit_code);
  }
  if (!cause || (verdict_ && !attempt.IsCauseFinal())) {
    Finish();
    return;
  }
  gathering_.Reopen(*cause, now_);
  if (!verdict_ && WouldRestart()) {
    Restart(*cause);
    return;
  }
  verdict_ = !verdict_ && budget_.Allows(*cause) ? gathering_.Shortfall() : cause;
  verdict_->AddLine(budget_.DescribeRefusal(*cause));
  Finish();
}

void Job::Restart(const Failure& failure) {
  for (const NodeId node : std::exchange(leaving_, {})) membership_.Drop(node, now_);
  const std::optional<NodeId> culprit = failure.cause.has_rank()
                                            ? std::optional(Latest()->NodeOf(failure.cause.rank()))
                                            : std::nullopt;
  if (std::exchange(last_culprit_, culprit) == culprit && culprit) seating_.Demote(*culprit);
  if (failure.rank_on_faulty_node) {
    seating_.BlameHardware(Latest()->NodeOf(*failure.rank_on_faulty_node));
  }

  const Duration pause = budget_.Spend(failure, Latest()->Lasted(now_));
  gathering_.HoldUntil(now_ + pause);
  const Duration wait = std::chrono::ceil<Duration>(gathering_.HeldUntil() - now_);
  std::string next = budget_.DescribeRestart(failure);
  if (membership_.LacksNodes() && !policy_.is_open && seating_.ReturningCount() > 0) {
    next += fmt::format(", if a lost node is back within {} (--start-timeout)",
                        FormatDuration(wait + policy_.start_timeout));
  } else if (membership_.LacksNodes()) {
    next += policy_.is_open ? ", once another node joins" : ", once another node is ready";
  } else if (wait > Duration(0)) {
    next += fmt::format(" in {}{}", FormatDuration(wait),
                        wait > pause ? ", when the lost node's lease has run out" : "");
  }
  actions_.emplace_back(
      action::AnnounceRestart{.attempt = history_.back(), .next = std::move(next)});
  Gather();
}

void Job::Finish() {
  phase_ = Phase::kFinished;
  actions_.emplace_back(action::Finish{});
}

bool Job::IsCurrent(Attempt attempt) const {
  return phase_ == Phase::kAttempt && Latest()->Number() == attempt;
}

bool Job::IsBusy(NodeId node) const { return phase_ == Phase::kAttempt && Latest()->IsBusy(node); }

std::optional<Clock::time_point> Job::TimeoutAt() const {
  if (!policy_.timeout || verdict_ || phase_ == Phase::kFinished) return std::nullopt;
  return Clock::time_point(*policy_.timeout) + time_debugged_;
}

bool Job::IsBeingDebugged() const {
  return debugging_ != event::Event::NO_SESSION && phase_ == Phase::kAttempt &&
         attempt_->IsUndisturbed();
}

bool Job::IsTimeoutHeld() const {
  return IsBeingDebugged() && debugging_ == event::Event::ATTENDED;
}

bool Job::WouldRestart() const {
  return budget_.Allows(*Latest()->Cause()) &&
         (policy_.is_open || seating_.AwaitsAny() || gathering_.MayHaveEnough());
}

}  // namespace dslaunch
