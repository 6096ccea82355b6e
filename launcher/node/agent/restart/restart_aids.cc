#include "launcher/node/agent/restart/restart_aids.h"

#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <system_error>
#include <utility>

#include "launcher/base/system.h"
#include "launcher/client/preload/preload.h"
#include "launcher/node/agent/spawn_order.h"
#include "launcher/node/devices/memory.h"

namespace dslaunch {
namespace {

constexpr Duration kKitPause{100};

/// For a script's imports to come to an end, and for its first steps to have the cores.
constexpr Duration kQuietBeforeStandbys = std::chrono::seconds(1);
/// Ranks that give no sign are taken to be under way after this.
constexpr Duration kLongestStart = std::chrono::seconds(30);

/// About twice what PyTorch's imports take on CPUs.
constexpr std::uint64_t kBytesForStandby = 512U << 20U;
constexpr Duration kMemoryLookInterval = std::chrono::seconds(1);
/// The standbys themselves may have caused it.
constexpr Duration kPauseAfterShortage = std::chrono::minutes(1);

}  // namespace

RestartAids::RestartAids(boost::asio::io_context& io, Node node, v1::RestartOptions options,
                         LaunchedProgram program, std::function<void(v1::FromAgent)> send)
    : node_(node),
      options_(std::move(options)),
      program_(std::move(program)),
      send_(std::move(send)),
      hooks_(io, node.keeper->RuntimeFolder() / "restart", program_.LaunchedAtUs(),
             [this](const HookChannel::News& news) { OnHookNews(news); }),
      copies_(hooks_.Copies()),
      next_kit_(io),
      next_standbys_(io),
      next_memory_look_(io) {}

void RestartAids::OnStart(const v1::Start& start) {
  start_ = start;
  attempt_began_at_us_ = UnixMicroseconds();
  next_memory_look_.Cancel();
  AwaitFirstStep();
  if (start.assignment().attempt() > 1) MakeCodeCheck()();
  if (options_.uses_standbys() && program_.IsWrappedPython()) {
    Notify("there are no standbys, as the Python that was named is a wrapper");
  }
  SendKitSoon();
}

std::function<void()> RestartAids::MakeCodeCheck() const {
  if (!options_.keeps_code()) return [] {};
  return [program = program_, copies = hooks_.Copies()] { program.RequireUnchanged(copies); };
}

void RestartAids::PrepareRank(std::uint32_t position, Environment& variables) const {
  if (!options_.keeps_code() && !options_.uses_standbys()) return;
  variables[kRestartVariable] = hooks_.Wish("rank", position,
                                            {.keeps_code = options_.keeps_code(),
                                             .has_standby = WantsStandbys(),
                                             .attempt_began_at_us = attempt_began_at_us_});
}

void RestartAids::OnActivity(const v1::Activity& activity) {
  if (!uses_torch_ || activity.has_new_collectives() || !activity.progress().empty()) OnUnderWay();
}

void RestartAids::AwaitFirstStep() {
  phase_ = Phase::kStarting;
  next_standbys_.StartAfter(kLongestStart, [this] { OnUnderWay(); });
}

void RestartAids::OnUnderWay() {
  if (phase_ != Phase::kStarting) return;
  phase_ = Phase::kUnderWay;
  StartStandbysSoon();
}

void RestartAids::OnKeeperNews(const internal::FromKeeper& news) {
  if (!news.spawned().cold_reason().empty()) TellOfColdStart(news.spawned().cold_reason());
  if (!news.has_reaped()) return;
  phase_ = Phase::kEnding;
  next_standbys_.Cancel();
  // The coordinator must have all of it before the attempt is over.
  hooks_.CatchUp();
  if (next_kit_.IsRunning()) SendKit();
}

void RestartAids::OnKit(const v1::RestartKit& kit) {
  program_.Adopt(kit);
  copies_.Receive(kit);
  if (kit.opening().empty() || phase_ != Phase::kSpare) return;
  for (std::uint32_t position = 0; position < node_.plan->RankCount(); ++position) {
    StoreWhole(hooks_.OpeningOf(position), kit.opening());
  }
  start_ = kit.start();
  StartStandbysSoon();
}

bool RestartAids::WantsStandbys() const {
  const bool may_restart = options_.has_free_restarts() ||
                           start_.assignment().attempt() <= start_.assignment().max_restarts();
  return may_restart && options_.uses_standbys() && program_.IsPython();
}

void RestartAids::OnHookNews(const HookChannel::News& news) {
  v1::FromAgent message;
  if (news.kind == "kept") {
    SendKitSoon();
  } else if (news.kind == "imported") {
    has_new_opening_ = has_new_opening_ || news.position == 0;
    SendKitSoon();
    if (phase_ == Phase::kUnderWay) StartStandbysSoon();
  } else if (news.kind == "torch") {
    if (!std::exchange(uses_torch_, true) && phase_ == Phase::kUnderWay) AwaitFirstStep();
  } else if (news.kind == "notice") {
    Notify(std::string(news.text));
  } else if (news.kind == "cold") {
    TellOfColdStart(std::string(news.text));
  } else if (news.kind == "warm") {
    message.mutable_restart_news()->set_warm_rank(start_.assignment().first_rank() + news.position);
  } else if (news.kind == "edited") {
    message.mutable_restart_news()->set_edited_path(std::string(news.text));
  }
  if (message.has_restart_news()) send_(std::move(message));
}

void RestartAids::SendKitSoon() {
  if (phase_ == Phase::kSpare || start_.assignment().first_rank() != 0) return;
  if (!next_kit_.IsRunning()) next_kit_.StartAfter(kKitPause, [this] { SendKit(); });
}

void RestartAids::SendKit() {
  next_kit_.Cancel();
  v1::FromAgent message;
  v1::RestartKit& kit = *message.mutable_restart_kit();
  v1::FromAgent record;
  v1::LaunchedCode& code = *record.mutable_restart_news()->mutable_code();
  if (!std::exchange(has_sent_record_, true)) {
    *kit.mutable_program() = code = program_.Record();
    kit.set_launched_at_unix_us(program_.LaunchedAtUs());
  }
  if (!copies_.AddNewTo(kit, code)) {
    Notify(fmt::format("any spare node gets copies of only {} MiB of the job's source files",
                       SourceCopies::kMostSentBytes >> 20U));
  }
  if (std::exchange(has_new_opening_, false)) {
    kit.set_opening(ContentOf(hooks_.OpeningOf(0)));
    *kit.mutable_start() = start_;
  }
  if (code.ByteSizeLong() > 0) send_(std::move(record));
  if (kit.ByteSizeLong() > 0) send_(std::move(message));
}

void RestartAids::StartStandbysSoon() {
  if (!WantsStandbys()) return;
  next_standbys_.StartAfter(kQuietBeforeStandbys, [this] { StartStandbys(); });
}

internal::SpawnRanks RestartAids::MakeStandbyOrder() const {
  const auto prepare = [this](std::uint32_t position, bool /*gets_terminal*/,
                              RankCommand& command) {
    command.variables[kRestartVariable] =
        hooks_.Wish("probe", position, {.keeps_code = options_.keeps_code(), .has_standby = true});
    // With the real ones, an import could join the attempt that is running.
    for (const char* name : {"MASTER_PORT", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE",
                             "DSLAUNCH_ATTEMPT", "DSLAUNCH_SOCKET"}) {
      command.variables[name] = "";
    }
  };
  internal::SpawnRanks order = MakeSpawnOrder(*node_.setup, *node_.plan, start_, prepare);
  order.set_promotion_folder(hooks_.Folder().string());
  google::protobuf::RepeatedPtrField<internal::RankToSpawn> ranks;
  ranks.Swap(order.mutable_ranks());
  for (internal::RankToSpawn& rank : ranks) {
    rank.set_rank(rank.rank() - start_.assignment().first_rank());
    // It may become the rank that reads the job's input. If not, it closes the pipe.
    if (rank.input() == internal::RankToSpawn::NOTHING) rank.set_input(internal::RankToSpawn::PIPE);
    if (std::error_code ignored; exists(hooks_.OpeningOf(rank.rank()), ignored)) {
      *order.add_ranks() = std::move(rank);
    }
  }
  return order;
}

void RestartAids::StartStandbys() {
  internal::SpawnRanks order = MakeStandbyOrder();
  if (order.ranks().empty()) return;
  const MemoryRoom memory = MeasureMemory();
  const std::uint64_t needed = kBytesForStandby * static_cast<std::uint64_t>(order.ranks_size());
  if (memory.available < needed + (memory.total / 10)) {
    Notify("there are no standbys, as memory is short");
    next_standbys_.StartAfter(kMemoryLookInterval, [this] { StartStandbys(); });
    return;
  }
  node_.keeper->ReplaceStandbys(std::move(order));
  WatchMemory();
}

void RestartAids::WatchMemory() {
  next_memory_look_.StartAfter(kMemoryLookInterval, [this] {
    if (const MemoryRoom memory = MeasureMemory(); memory.available >= memory.total / 20) {
      WatchMemory();
      return;
    }
    node_.keeper->ReplaceStandbys({});
    Notify("the standbys are ended, as memory is short");
    if (phase_ != Phase::kEnding) {
      next_standbys_.StartAfter(kPauseAfterShortage, [this] { StartStandbys(); });
    }
  });
}

void RestartAids::TellOfColdStart(std::string reason) {
  v1::FromAgent message;
  message.mutable_restart_news()->set_cold_reason(std::move(reason));
  send_(std::move(message));
}

void RestartAids::Notify(std::string text) {
  if (text == std::exchange(last_notice_, text)) return;
  v1::FromAgent message;
  message.mutable_restart_news()->set_notice(std::move(text));
  send_(std::move(message));
}

}  // namespace dslaunch
