#include "launcher/coordinator/store.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "dslaunch/dslaunch.h"
#include "launcher/base/packing.h"
#include "launcher/base/text.h"
#include "launcher/wire/frames/rank_frame.h"

namespace dslaunch {
namespace {

using rank_frame::Operation;

Operation OperationOf(const v1::StoreRequest& request) {
  return static_cast<Operation>(std::min(request.operation(), 0xffU));
}

/// Nothing for an operation that the store does not have.
std::optional<int> ArgumentsNeeded(Operation operation) {
  switch (operation) {
    case Operation::kWait:
    case Operation::kCountKeys:
      return 0;
    case Operation::kGet:
    case Operation::kAdd:
    case Operation::kDelete:
    case Operation::kBarrier:
      return 1;
    case Operation::kSet:
    case Operation::kBroadcast:
      return 2;
    case Operation::kCompareSet:
      return 3;
    default:
      return std::nullopt;
  }
}

}  // namespace

Store::Store(std::uint32_t world_size, SendReply send_reply)
    : world_size_(world_size), send_reply_(std::move(send_reply)) {}

void Store::Handle(NodeId node, v1::StoreRequest request, Clock::time_point now) {
  constexpr std::int64_t kAsGoodAsForever = Duration(std::chrono::years(100)).count();
  const CallId id = next_call_++;
  Call& call = calls_.emplace(id, Call{.node = node, .request = std::move(request)}).first->second;
  const std::int64_t timeout_ms = call.request.timeout_ms();
  if (timeout_ms >= 0 && timeout_ms < kAsGoodAsForever) {
    call.deadline = now + Duration(timeout_ms);
    deadlines_.emplace(*call.deadline, id);
  }
  Begin(id);
  AdvanceTo(now);
}

void Store::OnRankFinished(Rank rank) {
  if (rank >= world_size_) return;
  finished_ranks_.insert(rank);
  // Only calls that needed this rank are looked at: most ranks finish with nobody waiting for them.
  std::vector<CallId> suspects;
  for (const auto& [name, barrier] : barriers_) {
    if (barrier.came[rank]) continue;
    for (const auto& [waiter, id] : barrier.waiting) suspects.push_back(id);
  }
  if (roots_.contains(rank)) {
    for (const auto& [id, call] : calls_) {
      if (OperationOf(call.request) == Operation::kBroadcast) suspects.push_back(id);
    }
  }
  for (const CallId id : suspects) FailIfHopeless(id);
}

void Store::AdvanceTo(Clock::time_point now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const CallId id = deadlines_.begin()->second;
    const Call& call = calls_.at(id);
    std::string text =
        fmt::format("timed out after {} {}", FormatDuration(Duration(call.request.timeout_ms())),
                    DescribeWait(call));
    Withdraw(id);
    Reply(id, DSLAUNCH_TIMEOUT, 0, std::move(text));
  }
}

std::optional<Clock::time_point> Store::NextDeadline() const {
  if (deadlines_.empty()) return std::nullopt;
  return deadlines_.begin()->first;
}

std::string Store::Save() const {
  return Pack(next_call_, calls_, deadlines_, values_, bytes_, waiting_for_key_, barriers_,
              broadcasts_, roots_, finished_ranks_);
}

void Store::Load(std::string_view saved) {
  Unpack(saved, next_call_, calls_, deadlines_, values_, bytes_, waiting_for_key_, barriers_,
         broadcasts_, roots_, finished_ranks_);
}

void Store::Begin(CallId id) {
  v1::StoreRequest& request = calls_.at(id).request;
  const std::optional<int> needed = ArgumentsNeeded(OperationOf(request));
  if (!needed || request.arguments_size() < *needed || request.rank() >= world_size_) {
    Reply(id, DSLAUNCH_INVALID_ARGUMENT, 0, "this version of dslaunch does not know the call");
    return;
  }
  switch (OperationOf(request)) {
    case Operation::kSet:
      if (Put(id, request.arguments(0), std::move(*request.mutable_arguments(1)))) Succeed(id);
      break;
    case Operation::kAdd:
      Add(id);
      break;
    case Operation::kCompareSet:
      CompareSet(id);
      break;
    case Operation::kDelete: {
      const auto removed = values_.extract(request.arguments(0));
      if (removed) bytes_ -= removed.key().size() + removed.mapped().size();
      Succeed(id, removed ? 1 : 0);
      break;
    }
    case Operation::kCountKeys:
      Succeed(id, std::ssize(values_));
      break;
    case Operation::kBarrier:
      Arrive(id);
      break;
    case Operation::kBroadcast:
      JoinBroadcast(id);
      break;
    case Operation::kGet:
      request.mutable_arguments()->DeleteSubrange(1, request.arguments_size() - 1);
      [[fallthrough]];
    default:
      AwaitKeys(id);
  }
}

void Store::Add(CallId id) {
  const v1::StoreRequest& request = calls_.at(id).request;
  const std::string& key = request.arguments(0);
  const auto found = values_.find(key);
  const auto before = found == values_.end() ? 0 : ParseNumber<std::int64_t>(found->second);
  std::int64_t total = 0;
  if (!before || __builtin_add_overflow(*before, request.number(), &total)) {
    Reply(id, DSLAUNCH_INVALID_ARGUMENT, 0,
          fmt::format("cannot add {} to key {:?}, which holds {:?}", request.number(), key,
                      found->second.substr(0, 40)));
  } else if (Put(id, key, std::to_string(total))) {
    Succeed(id, total);
  }
}

void Store::CompareSet(CallId id) {
  const v1::StoreRequest& request = calls_.at(id).request;
  const auto found = values_.find(request.arguments(0));
  std::string current = found == values_.end() ? "" : found->second;
  if (current != request.arguments(1)) {
    Succeed(id, 0, std::move(current));
  } else if (Put(id, request.arguments(0), request.arguments(2))) {
    Succeed(id, 1, request.arguments(2));
  }
}

bool Store::Put(CallId id, const std::string& key, std::string value) {
  const auto found = values_.find(key);
  const std::size_t freed = found == values_.end() ? 0 : key.size() + found->second.size();
  const std::size_t bytes = bytes_ - freed + key.size() + value.size();
  if (bytes > kMaxBytes) {
    Reply(id, DSLAUNCH_OUT_OF_MEMORY, 0,
          fmt::format("no room for key {:?}: the store holds at most {} MiB; delete old keys", key,
                      kMaxBytes >> 20U));
    return false;
  }
  bytes_ = bytes;
  values_[key] = std::move(value);
  if (const auto waiting = waiting_for_key_.extract(key)) {
    for (const CallId waiter : waiting.mapped()) AwaitKeys(waiter);
  }
  return true;
}

void Store::AwaitKeys(CallId id) {
  Call& call = calls_.at(id);
  const auto& keys = call.request.arguments();
  while (call.keys_seen < keys.size() && values_.contains(keys[call.keys_seen])) ++call.keys_seen;
  if (call.keys_seen < keys.size()) {
    waiting_for_key_[keys[call.keys_seen]].insert(id);
  } else {
    Succeed(id, 0, OperationOf(call.request) == Operation::kGet ? values_.at(keys[0]) : "");
  }
}

void Store::Arrive(CallId id) {
  const v1::StoreRequest& request = calls_.at(id).request;
  const std::string& name = request.arguments(0);
  auto& [arrived, came, absentees] = barriers_[name];
  absentees.clear();
  came.resize(world_size_);
  came[request.rank()] = true;
  if (!arrived.emplace(request.rank(), id).second) {
    Reply(id, DSLAUNCH_INVALID_ARGUMENT, 0,
          fmt::format("rank {} is already waiting at barrier {:?}", request.rank(), name));
  } else if (arrived.size() == world_size_) {
    const auto released = barriers_.extract(name);
    for (const auto& [rank, waiter] : released.mapped().waiting) Succeed(waiter);
  } else {
    FailIfHopeless(id);
  }
}

void Store::JoinBroadcast(CallId id) {
  Call& call = calls_.at(id);
  const std::int64_t root = call.request.number();
  if (root < 0 || std::cmp_greater_equal(root, world_size_)) {
    Reply(id, DSLAUNCH_INVALID_ARGUMENT, 0,
          fmt::format("the root is {}, but the job has {}", root, Count(world_size_, "rank")));
    return;
  }
  roots_.insert(static_cast<Rank>(root));
  Broadcast& broadcast = broadcasts_[call.request.arguments(0)];
  if (!broadcast.calling.insert(call.request.rank()).second) {
    Reply(id, DSLAUNCH_INVALID_ARGUMENT, 0,
          fmt::format("rank {} is already waiting for broadcast {:?}", call.request.rank(),
                      call.request.arguments(0)));
    return;
  }
  call.round = broadcast.next_round[call.request.rank()];
  Round& round = broadcast.rounds[call.round];
  if (std::cmp_equal(call.request.rank(), root)) {
    round.data = std::move(*call.request.mutable_arguments(1));
    for (const CallId waiter : std::exchange(round.waiting, {})) Deliver(waiter);
  }
  if (round.data) {
    Deliver(id);
  } else {
    round.waiting.insert(id);
    FailIfHopeless(id);
  }
}

void Store::Deliver(CallId id) {
  const Call& call = calls_.at(id);
  auto& [calling, next_round, rounds] = broadcasts_.at(call.request.arguments(0));
  calling.erase(call.request.rank());
  ++next_round.at(call.request.rank());
  Round& round = rounds.at(call.round);
  std::string data = call.request.rank() == call.request.number() ? "" : *round.data;
  if (++round.delivered == world_size_) rounds.erase(call.round);
  Succeed(id, 0, std::move(data));
}

void Store::Withdraw(CallId id) {
  const Call& call = calls_.at(id);
  const auto& arguments = call.request.arguments();
  if (OperationOf(call.request) == Operation::kBarrier) {
    barriers_.at(arguments[0]).waiting.erase(call.request.rank());
  } else if (OperationOf(call.request) == Operation::kBroadcast) {
    Broadcast& broadcast = broadcasts_.at(arguments[0]);
    broadcast.rounds.at(call.round).waiting.erase(id);
    broadcast.calling.erase(call.request.rank());
  } else {
    const auto waiting = waiting_for_key_.find(arguments[call.keys_seen]);
    waiting->second.erase(id);
    if (waiting->second.empty()) waiting_for_key_.erase(waiting);
  }
}

std::string Store::NameAbsentees(Barrier& barrier) const {
  if (!barrier.absentees.empty()) return barrier.absentees;
  const bool all_came = std::ranges::all_of(barrier.came, std::identity());
  std::vector<Rank> missing;
  for (Rank rank = 0; rank < world_size_; ++rank) {
    if (all_came ? !barrier.waiting.contains(rank) : !barrier.came[rank]) missing.push_back(rank);
  }
  barrier.absentees = NameRanks(missing);
  return barrier.absentees;
}

std::string Store::DescribeWait(const Call& call) {
  const auto& arguments = call.request.arguments();
  if (OperationOf(call.request) == Operation::kBroadcast) {
    return fmt::format("waiting for rank {} to broadcast {:?}", call.request.number(),
                       arguments[0]);
  }
  if (OperationOf(call.request) == Operation::kBarrier) {
    return fmt::format("at barrier {:?}, waiting for {}", arguments[0],
                       NameAbsentees(barriers_.at(arguments[0])));
  }
  constexpr std::size_t kMostNamed = 16;
  std::vector<std::string_view> missing;
  for (const std::string& key : arguments) {
    if (!values_.contains(key)) missing.emplace_back(key);
  }
  const std::size_t count = missing.size();
  missing.resize(std::min(count, kMostNamed));
  return fmt::format("waiting for key{} {:?}{}", count == 1 ? "" : "s", fmt::join(missing, ", "),
                     count > kMostNamed ? fmt::format(" and {} more", count - kMostNamed) : "");
}

std::optional<Rank> Store::FinishedRankNeededBy(const Call& call) const {
  if (finished_ranks_.empty()) return std::nullopt;
  if (OperationOf(call.request) == Operation::kBarrier) {
    // One that came and gave up is not to blame: the timeout will name the rank that is.
    const std::vector<bool>& came = barriers_.at(call.request.arguments(0)).came;
    const auto absent = std::ranges::find_if(finished_ranks_, [&](Rank r) { return !came[r]; });
    return absent == finished_ranks_.end() ? std::nullopt : std::optional(*absent);
  }
  const auto root = static_cast<Rank>(call.request.number());
  if (OperationOf(call.request) == Operation::kBroadcast && finished_ranks_.contains(root)) {
    return root;
  }
  return std::nullopt;
}

void Store::FailIfHopeless(CallId id) {
  const Call& call = calls_.at(id);
  const std::optional<Rank> gone = FinishedRankNeededBy(call);
  if (!gone) return;
  std::string text =
      fmt::format("rank {} exited without reaching {} {:?}", *gone,
                  OperationOf(call.request) == Operation::kBarrier ? "barrier" : "broadcast",
                  call.request.arguments(0));
  Withdraw(id);
  Reply(id, DSLAUNCH_PEER_EXITED, 0, std::move(text));
}

void Store::Succeed(CallId id, std::int64_t number, std::string value) {
  Reply(id, DSLAUNCH_OK, number, std::move(value));
}

void Store::Reply(CallId id, std::uint32_t status, std::int64_t number, std::string value) {
  const Call call = std::move(calls_.extract(id).mapped());
  if (call.deadline) deadlines_.erase({*call.deadline, id});
  v1::StoreReply reply;
  reply.set_id(call.request.id());
  reply.set_status(status);
  reply.set_number(number);
  reply.set_value(std::move(value));
  send_reply_(call.node, std::move(reply));
}

}  // namespace dslaunch
