#include "launcher/node/agent/rank_group.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include <algorithm>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "launcher/base/text.h"
#include "launcher/client/preload/preload.h"
#include "launcher/client/preload/store_handover.h"
#include "launcher/model/diagnosis/known_errors.h"
#include "launcher/node/agent/error_file.h"
#include "launcher/node/agent/spawn_order.h"

namespace dslaunch {
namespace {

std::optional<v1::Remark> RemarkIn(const internal::FromKeeper& news) {
  v1::Remark remark;
  if (news.has_work_awaited()) remark.set_work_awaited(news.work_awaited());
  if (news.has_work_cut_short()) remark.set_work_cut_short(news.work_cut_short());
  if (news.has_idle_helpers()) remark.set_idle_helpers(news.idle_helpers());
  if (news.has_held_signal()) remark.set_held_signal(news.held_signal());
  if (remark.body_case() == v1::Remark::BODY_NOT_SET) return std::nullopt;
  return remark;
}

}  // namespace

RankGroup::RankGroup(boost::asio::io_context& io, KeeperClient& keeper, Link& link,
                     OwnCommand* own_command, const v1::NodeSetup& setup, const NodePlan& plan,
                     const v1::Start& start, const std::string& store_handover,
                     RestartAids* restarts)
    : keeper_(&keeper),
      link_(&link),
      own_command_(own_command),
      attempt_(start.assignment().attempt()),
      first_rank_(start.assignment().first_rank()),
      sends_output_(start.send_output()),
      output_window_(start.output_window_bytes()),
      witness_(io, plan, start.assignment()),
      stacks_(io, keeper.RuntimeFolder(), plan.BaseEnvironment()),
      usage_(io),
      activity_(
          io, Duration(start.activity_interval_ms()), [this] { return output_.IsHoldingBack(); },
          [this, restarts](v1::Activity activity) {
            if (restarts != nullptr) restarts->OnActivity(activity);
            v1::FromAgent message;
            *message.mutable_activity() = std::move(activity);
            *message.mutable_activity()->mutable_steps() = MeasureSteps();
            Send(Lane::kControl, std::move(message));
          }),
      collectives_(io,
                   std::make_shared<Recorders>(
                       keeper.RuntimeFolder() / fmt::format("recorders-attempt-{}", attempt_),
                       plan.BaseEnvironment(),
                       Recorders::Ranks{.first = first_rank_,
                                        .count = plan.RankCount(),
                                        .world_size = start.assignment().world_size()}),
                   Duration(start.activity_interval_ms()), [this] { activity_.NoteCollectives(); }),
      rings_(plan.RankCount()),
      output_(io, {.has_room = [this] { return HasRoomForOutput(); },
                   .on_batch = std::bind_front(&RankGroup::SendOutput, this),
                   .on_activity = [this] { activity_.Note(); }}),
      input_(io, output_,
             [this](v1::FromAgent message) { Send(Lane::kLogs, std::move(message)); }) {
  const std::filesystem::path socket_path = keeper.RuntimeFolder() / "socket";
  const std::string debugger_path = start.may_debug() ? keeper.RuntimeFolder() / "debug" : "";
  if (start.may_debug()) {
    debuggers_.emplace(
        io, debugger_path,
        DebuggerServer::Events{.has_room = [this] { return HasRoomForOutput(); },
                               .on_news = std::bind_front(&RankGroup::SendDebuggerNews, this)});
  }
  const auto prepare = [&](std::uint32_t index, bool gets_terminal, RankCommand& command) {
    const Rank rank = first_rank_ + index;
    local_ranks_.push_back(ParseNumber<std::uint32_t>(command.variables["LOCAL_RANK"]).value());
    command.variables["DSLAUNCH_SOCKET"] = socket_path;
    command.variables[kDebuggerVariable] = debugger_path;
    command.variables["DSLAUNCH_RANK"] = std::to_string(rank);
    command.variables["TORCHELASTIC_ERROR_FILE"] = ErrorFile(rank);
    command.variables[kStoreVariable] = rank == 0 ? store_handover : "";
    command.variables[kRingVariable] = gets_terminal ? "" : rings_.NameOf(index);
    witness_.PrepareRank(rank, command.variables);
    stacks_.PrepareRank(rank, command.variables);
    collectives_.PrepareRank(rank, command.variables);
    if (restarts != nullptr) restarts->PrepareRank(index, command.variables);
  };
  internal::SpawnRanks order = MakeSpawnOrder(setup, plan, start, prepare);
  server_ = std::make_unique<RankServer>(
      io, socket_path, start.assignment(), local_ranks_,
      RankServer::Events{.on_request =
                             [this](v1::StoreRequest request) {
                               v1::FromAgent message;
                               *message.mutable_store_request() = std::move(request);
                               Send(Lane::kStore, std::move(message));
                             },
                         .on_progress =
                             [this](Rank rank, v1::Progress progress) {
                               steps_.NoteProgress(rank, progress);
                               activity_.NoteProgress(rank, std::move(progress));
                             }});
  keeper.Spawn(std::move(order));
}

void RankGroup::OnKeeperNews(const internal::FromKeeper& news) {
  v1::FromAgent message;
  if (news.has_spawned()) {
    OnSpawned(news.spawned());
  } else if (news.has_reaped()) {
    OnReaped(news.reaped());
  } else if (news.has_not_spawned()) {
    message.mutable_rank_ended()->set_rank(news.not_spawned().rank());
    message.mutable_rank_ended()->set_spawn_errno(news.not_spawned().error());
    message.mutable_rank_ended()->set_spawn_problem(news.not_spawned().problem());
    Send(Lane::kControl, std::move(message));
  } else if (news.has_idle()) {
    *message.mutable_idle()->mutable_steps() = MeasureSteps();
    SendInTurn(std::move(message), Haste::kNow);
    FinishOutput();
  } else if (const std::optional<v1::Remark> remark = RemarkIn(news)) {
    *message.mutable_remark() = *remark;
    Send(Lane::kControl, std::move(message));
  }
}

void RankGroup::OnStoreReply(const v1::StoreReply& reply) { server_->Answer(reply); }

void RankGroup::OnDebuggerKeys(const v1::DebuggerKeys& keys) {
  if (debuggers_) debuggers_->OnKeys(keys);
}

void RankGroup::Stop(const v1::Stop& order) {
  if (order.wants_last_lines()) {
    witness_.NoteUnknownCause();
    for (const auto& [rank, pid] : running_) AddLastWords(rank, words_before_stop_[rank]);
  }
  keeper_->Stop(order.signal());
  if (debuggers_) debuggers_->HangUp();
}

void RankGroup::Survey(v1::Survey::Kind kind, std::function<void(v1::Surveyed)> done) {
  if (kind == v1::Survey::USAGE) {
    usage_.Measure(RunningRanks(), [done = std::move(done)](const auto& usage) {
      v1::Surveyed answer;
      answer.mutable_usage()->Assign(usage.begin(), usage.end());
      done(std::move(answer));
    });
    return;
  }
  if (kind == v1::Survey::LAST_STACKS) {
    is_doomed_ = true;
    witness_.NoteUnknownCause();
  }
  // The records come first, as a look at the stacks may stop or end a rank.
  const auto ranks = std::views::keys(running_);
  collectives_.ReadRunning({ranks.begin(), ranks.end()}, kind == v1::Survey::GLANCE,
                           [this, kind, done = std::move(done)](CollectiveWatch::Records records) {
                             stacks_.Collect(
                                 RunningRanks(), kind,
                                 [this, done, records = std::move(records)](const auto& stacks) {
                                   v1::Surveyed answer;
                                   answer.mutable_stacks()->Assign(stacks.begin(), stacks.end());
                                   answer.mutable_records()->Assign(records.begin(), records.end());
                                   turns_.Run([done, answer = std::move(answer)] { done(answer); });
                                 });
                           });
}

std::vector<WatchedRank> RankGroup::RunningRanks() const {
  std::vector<WatchedRank> ranks;
  ranks.reserve(running_.size());
  for (const auto& [rank, pid] : running_) ranks.push_back({.rank = rank, .pid = pid});
  return ranks;
}

void RankGroup::FinishOutput() {
  input_.Finish();
  output_.Finish();
  v1::FromAgent message;
  message.mutable_output_end();
  Send(Lane::kLogs, std::move(message));
}

void RankGroup::Send(Lane lane, v1::FromAgent message, Haste haste) {
  message.set_attempt(attempt_);
  link_->Send(lane, std::move(message), haste);
}

void RankGroup::SendOutput(v1::Output output) {
  input_.Precede(output);
  if (own_command_ != nullptr) own_command_->OnOutput(output);
  if (!sends_output_) return;
  for (v1::Output::Block& block : *output.mutable_blocks()) {
    std::uint64_t& sent = bytes_sent_[{block.rank(), block.is_stderr()}];
    block.set_offset(std::exchange(sent, sent + block.data().size()));
  }
  v1::FromAgent message;
  *message.mutable_output() = std::move(output);
  Send(Lane::kLogs, std::move(message));
}

void RankGroup::SendDebuggerNews(v1::DebuggerNews news) {
  const Rank rank = news.rank();
  if (news.state() != v1::DebuggerNews::UNCHANGED && rank - first_rank_ < started_at_.size()) {
    output_.SendNow(rank);
    if (news.state() == v1::DebuggerNews::AT_PROMPT) {
      for (std::string& line : output_.TailOf(rank).LastLines()) {
        news.add_last_lines(std::move(line));
      }
    }
  }
  if (!sends_output_ && !std::exchange(has_pointed_to_prompt_, true)) {
    spdlog::info("rank {} is in the debugger; its prompt is on the job's first node", rank);
  }
  v1::FromAgent message;
  *message.mutable_debugger_news() = std::move(news);
  Send(Lane::kLogs, std::move(message));
}

bool RankGroup::HasRoomForOutput() const {
  return (own_command_ == nullptr || own_command_->HasRoom()) &&
         link_->UnacknowledgedBytes(Lane::kLogs) < output_window_;
}

void RankGroup::OnSpawned(const internal::Spawned& spawned) {
  UniqueFd out = keeper_->TakeDescriptor();
  UniqueFd err = keeper_->TakeDescriptor();
  UniqueFd in = spawned.has_stdin() ? keeper_->TakeDescriptor() : UniqueFd();
  if (!err || (spawned.has_stdin() && !in)) {
    throw std::runtime_error(
        fmt::format("ran out of file descriptors at rank {}; each rank needs about 3, so raise the "
                    "hard limit (ulimit -Hn)",
                    spawned.rank()));
  }
  running_.emplace(spawned.rank(), spawned.pid());
  witness_.OnStarted({.rank = spawned.rank(), .pid = spawned.pid()});
  started_at_.push_back(Clock::now());
  output_.Add(spawned.rank(), std::move(out), std::move(err),
              rings_.ReaderOf(spawned.rank() - first_rank_));
  if (in) input_.Add(spawned.rank(), spawned.pid(), std::move(in));
  v1::FromAgent message;
  message.mutable_rank_started()->set_rank(spawned.rank());
  message.mutable_rank_started()->set_pid(spawned.pid());
  message.mutable_rank_started()->set_local_rank(local_ranks_[spawned.rank() - first_rank_]);
  const bool is_last = spawned.rank() + 1 == first_rank_ + local_ranks_.size();
  Send(Lane::kControl, std::move(message), is_last ? Haste::kNow : Haste::kSoon);
}

void RankGroup::OnReaped(const internal::Reaped& reaped) {
  v1::RankEnded ended;
  const Rank rank = reaped.rank();
  const int status = reaped.wait_status();
  const std::chrono::duration<double> lasted = Clock::now() - started_at_.at(rank - first_rank_);
  const pid_t pid = running_.extract(rank).mapped();
  if (reaped.was_stopped() || (is_doomed_ && status != 0)) {
    ended = std::move(words_before_stop_[rank]);
    ended.set_was_stopped(true);
  } else if (status != 0) {
    AddLastWords(rank, ended);
  }
  ended.set_rank(rank);
  ended.set_seconds(lasted.count());
  if (WIFSIGNALED(status)) {
    ended.set_signal(WTERMSIG(status));
  } else {
    ended.set_exit_code(WEXITSTATUS(status));
  }
  input_.OnRankEnded(rank);
  if (debuggers_) debuggers_->OnRankEnded(rank);
  server_->CatchUp(rank);
  if (const v1::Progress* progress = activity_.Latest(rank)) *ended.mutable_progress() = *progress;
  const Haste haste = status != 0 && !reaped.was_stopped() ? Haste::kNow : Haste::kSoon;
  witness_.Testify(std::move(ended), pid, status,
                   [this, haste, in_turn = turns_.Take()](v1::RankEnded explained) {
                     SendEnd(std::move(explained), haste, in_turn);
                   });
}

void RankGroup::SendEnd(v1::RankEnded ended, Haste haste,
                        const std::function<void(Turns::Action)>& in_turn) {
  const Rank rank = ended.rank();
  const bool has_failed = !ended.was_stopped() && (ended.has_signal() || ended.exit_code() != 0);
  std::vector<std::string> last_lines(ended.last_lines().begin(), ended.last_lines().end());
  v1::FromAgent message;
  *message.mutable_rank_ended() = std::move(ended);
  auto send = [this, message = std::move(message), haste,
               in_turn](CollectiveWatch::Records records) mutable {
    if (!records.empty()) {
      *message.mutable_rank_ended()->mutable_record() = std::move(records.front());
    }
    in_turn([this, message, haste] { Send(Lane::kControl, message, haste); });
  };
  if (has_failed) {
    collectives_.ReadFailed(rank, std::move(last_lines), std::move(send));
  } else {
    send({});
  }
}

void RankGroup::SendInTurn(v1::FromAgent message, Haste haste) {
  turns_.Run([this, message = std::move(message), haste]() mutable {
    Send(Lane::kControl, std::move(message), haste);
  });
}

void RankGroup::AddLastWords(Rank rank, v1::RankEnded& ended) {
  output_.CatchUp(rank);
  const OutputTail& tail = output_.TailOf(rank);
  for (std::string& line : tail.LastLines()) ended.add_last_lines(std::move(line));
  for (std::string& line : output_.TailOf(rank).WatchdogLines()) {
    ended.add_watchdog_lines(std::move(line));
  }
  if (const auto raised_at = tail.TracebackTime()) {
    ended.set_traceback_age_seconds(
        std::chrono::duration<double>(Clock::now() - *raised_at).count());
  }
  ended.set_traceback(ReadTraceback(ErrorFile(rank)));
  for (std::string& line : PickTellingLines(tail.AllLines())) {
    ended.add_telling_lines(std::move(line));
  }
}

std::filesystem::path RankGroup::ErrorFile(Rank rank) const {
  return keeper_->RuntimeFolder() / fmt::format("error-attempt-{}-rank-{}.json", attempt_, rank);
}

}  // namespace dslaunch
