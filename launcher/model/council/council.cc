#include "launcher/model/council/council.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

namespace dslaunch {
namespace {

using internal::CouncilMessage;
using internal::Entry;

constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::min();

std::int64_t TicksOf(Clock::time_point time) { return time.time_since_epoch().count(); }

bool Lists(const auto& members, CouncillorId id) {
  return std::ranges::find(members, id, &v1::Councillor::id) != members.end();
}

}  // namespace

void ExtendJournal(std::vector<Entry>& journal, std::span<const Entry> more) {
  for (const Entry& entry : more) {
    if (entry.sums_up()) std::erase_if(journal, [](const Entry& old) { return old.is_passing(); });
    journal.push_back(entry);
  }
}

Council::Memory Council::Found(const v1::Councillor& founder) {
  Memory memory;
  memory.state.set_promised(1);
  memory.state.set_term(1);
  memory.state.set_leads(true);
  *memory.state.add_members() = founder;
  return memory;
}

// The rest of the timeout is for an election, and for the agents to find the winner.
Council::Council(CouncillorId self, Duration timeout, Memory memory, Events events,
                 Clock::time_point now)
    : self_(self),
      timeout_(timeout),
      lease_(std::max(timeout / 3, Duration(8))),
      state_(std::move(memory.state)),
      journal_(std::move(memory.journal)),
      events_(std::move(events)) {
  AwaitLeader(now);
  if (Leads()) FollowMembers(now);
}

void Council::Receive(const CouncilMessage& message, Clock::time_point now) {
  if (is_retired_ || message.to() != self_) return;
  highest_term_ = std::max(highest_term_, message.promised());
  if (message.has_append()) OnAppend(message, now);
  if (message.has_appended() && Leads()) OnAppended(message, now);
  if (message.has_canvass()) OnCanvass(message, now);
  if (message.has_vote()) OnVote(message, now);
  if (message.has_release() && !Leads() && message.promised() >= state_.term()) is_retired_ = true;
}

void Council::Tick(Clock::time_point now) {
  if (is_retired_ || (is_paused_ && !Leads())) return;
  if (IsInOffice(now) || is_paused_) led_at_ = now;
  if (Leads() && !stays_on_ && now - led_at_ > timeout_) {
    StepDown(now);
  } else if (Leads()) {
    Review(now);
    ForgetFollowers(now);
    if (now >= next_beat_) SendAppends(now);
  } else if (now - led_at_ > timeout_ + lease_) {
    is_retired_ = true;
  } else if (now >= next_canvass_ && Lists(state_.members(), self_)) {
    next_canvass_ = now + (lease_ / 2);
    Canvass(0);
  }
}

void Council::OnDisconnected(CouncillorId peer, Clock::time_point now) {
  if (!Leads() && peer == leader_ && std::exchange(is_paused_, false)) AwaitLeader(now);
}

void Council::Propose(std::vector<Entry> entries, Clock::time_point now) {
  for (Entry& entry : entries) {
    state_.set_last(state_.last() + 1);
    entry.set_index(state_.last());
  }
  ExtendJournal(journal_, entries);
  events_.archive(entries, false);
  SendAppends(now);
  Commit();
}

void Council::Invite(const v1::Councillor& councillor, Clock::time_point now) {
  if (!Leads()) return;  // It would speak in its successor's term.
  const auto [place, is_new] =
      followers_.try_emplace(councillor.id(), Follower{.councillor = councillor, .heard_at = now});
  if (is_new) SendAppend(place->second, now);
}

void Council::Release(CouncillorId id, Clock::time_point now) {
  if (!followers_.contains(id)) return;
  followers_.at(id).is_released = true;
  Review(now);
}

void Council::SetPaused(bool is_paused, Clock::time_point now) {
  is_paused_ = is_paused;
  led_at_ = now;
  for (Follower& follower : std::views::values(followers_)) follower.heard_at = now;
}

bool Council::IsInOffice(Clock::time_point now) const {
  return Leads() && QuorumValue(TicksOf(now), [](const Follower& follower) {
                      return follower.loyal_from ? TicksOf(*follower.loyal_from) : kNever;
                    }) > TicksOf(now - lease_);
}

bool Council::IsSettled() const {
  const auto wanted =
      1 + std::ranges::count(std::views::values(followers_), false, &Follower::is_released);
  return state_.changed_at() == 0 &&
         state_.members_size() >= std::min<std::ptrdiff_t>(wanted, kMostMembers);
}

std::vector<v1::Councillor> Council::Others() const {
  std::vector<v1::Councillor> others;
  for (const Follower& follower : std::views::values(followers_)) {
    others.push_back(follower.councillor);
  }
  for (const v1::Councillor& member : state_.members()) {
    if (!Leads() && member.id() != self_) others.push_back(member);
  }
  return others;
}

void Council::OnAppend(const CouncilMessage& message, Clock::time_point now) {
  const CouncilMessage::Append& append = message.append();
  const std::uint64_t term = message.promised();
  CouncilMessage answer;
  answer.mutable_appended()->set_sent_at(append.sent_at());
  if (term < state_.promised()) {
    Send(message.from(), std::move(answer));
    return;
  }
  if (Leads()) StepDown(now);
  const bool is_new_promise = term > state_.promised();
  state_.set_promised(term);
  leader_ = message.from();
  is_paused_ = append.is_paused();

  const bool is_new_term = state_.term() != term;
  const std::uint64_t held = is_new_term ? 0 : state_.last();
  if (append.after() <= held && append.last() > held) {
    std::vector<Entry> added;
    std::ranges::copy_if(append.entries(), std::back_inserter(added),
                         [&](const Entry& entry) { return entry.index() > held; });
    if (is_new_term) journal_.clear();
    ExtendJournal(journal_, added);
    state_.set_term(term);
    state_.set_last(append.last());
    *state_.mutable_members() = append.members();
    events_.archive(added, is_new_term);
  } else if (is_new_promise) {
    events_.archive({}, false);
  }
  AwaitLeader(now);
  answer.mutable_appended()->set_last(state_.term() == term ? state_.last() : 0);
  answer.mutable_appended()->set_has_gap(append.after() > held);
  Send(message.from(), std::move(answer));
}

void Council::OnAppended(const CouncilMessage& message, Clock::time_point now) {
  if (message.promised() > state_.promised()) {
    StepDown(now);
    return;
  }
  const auto found = followers_.find(message.from());
  if (found == followers_.end() || message.promised() != state_.promised()) return;
  Follower& follower = found->second;
  const Clock::time_point sent_at{Clock::duration(message.appended().sent_at())};
  follower.heard_at = now;
  follower.loyal_from = std::max(follower.loyal_from.value_or(sent_at), sent_at);
  follower.held = std::max(follower.held, message.appended().last());
  // Each message that was under way tells of the same gap.
  if (message.appended().has_gap() && sent_at >= follower.rewound_at) {
    follower.rewound_at = now;
    follower.sent = follower.held;
    SendAppend(follower, now);
  }
  Review(now);
}

void Council::OnCanvass(const CouncilMessage& message, Clock::time_point now) {
  const CouncilMessage::Canvass& canvass = message.canvass();
  const bool is_behind = std::pair(canvass.journal_term(), canvass.journal_last()) <
                         std::pair(state_.term(), state_.last());
  if (Leads() || is_paused_ || now < loyal_until_ || is_behind) return;
  if (canvass.term() != 0) {
    if (canvass.term() <= state_.promised()) return;
    state_.set_promised(canvass.term());
    events_.archive({}, false);
    votes_.clear();
    next_canvass_ = now + (lease_ / 2);
  }
  CouncilMessage answer;
  answer.mutable_vote()->set_term(canvass.term());
  Send(message.from(), std::move(answer));
}

void Council::OnVote(const CouncilMessage& message, Clock::time_point now) {
  if (votes_.empty() || message.vote().term() != canvassed_term_) return;
  if (Lists(state_.members(), message.from())) votes_.insert(message.from());
  if (2 * std::ssize(votes_) <= state_.members_size()) return;
  if (canvassed_term_ != 0) {
    TakeOffice(now);
    return;
  }
  state_.set_promised(std::max(state_.promised(), highest_term_) + 1);
  events_.archive({}, false);
  Canvass(state_.promised());
}

void Council::Canvass(std::uint64_t term) {
  canvassed_term_ = term;
  votes_ = {self_};
  CouncilMessage message;
  message.mutable_canvass()->set_term(term);
  message.mutable_canvass()->set_journal_term(state_.term());
  message.mutable_canvass()->set_journal_last(state_.last());
  for (const v1::Councillor& other : Others()) Send(other.id(), message);
}

void Council::TakeOffice(Clock::time_point now) {
  votes_.clear();
  led_at_ = now;
  state_.set_leads(true);
  state_.set_term(state_.promised());
  state_.set_last(state_.last() + 1);
  state_.set_changed_at(state_.last());
  events_.archive({}, false);
  FollowMembers(now);
  SendAppends(now);
}

void Council::FollowMembers(Clock::time_point now) {
  for (const Members& members : {state_.members(), state_.former_members()}) {
    for (const v1::Councillor& member : members) {
      if (member.id() != self_) followers_[member.id()] = {.councillor = member, .heard_at = now};
    }
  }
}

void Council::StepDown(Clock::time_point now) {
  state_.set_leads(false);
  state_.clear_changed_at();
  state_.clear_former_members();
  events_.archive({}, false);
  followers_.clear();
  committed_ = 0;
  is_paused_ = false;
  AwaitLeader(now);
}

void Council::AwaitLeader(Clock::time_point now) {
  votes_.clear();
  led_at_ = now;
  // Longer than the leader counts on, as clocks differ a little in speed.
  loyal_until_ = now + lease_ + (lease_ / 16);
  const auto place = std::ranges::find(state_.members(), self_, &v1::Councillor::id);
  next_canvass_ = loyal_until_ + (TickInterval() * (place - state_.members().begin()));
}

void Council::SendAppend(Follower& follower, Clock::time_point now) {
  CouncilMessage message;
  CouncilMessage::Append& append = *message.mutable_append();
  append.set_after(follower.sent);
  append.set_last(state_.last());
  append.mutable_entries()->Add(
      std::ranges::upper_bound(journal_, follower.sent, {}, &Entry::index), journal_.end());
  *append.mutable_members() = state_.members();
  append.set_sent_at(TicksOf(now));
  append.set_is_paused(is_paused_);
  follower.sent = state_.last();
  Send(follower.councillor.id(), std::move(message));
}

void Council::SendAppends(Clock::time_point now) {
  next_beat_ = now + TickInterval();
  for (Follower& follower : std::views::values(followers_)) SendAppend(follower, now);
}

void Council::Send(CouncillorId to, CouncilMessage message) const {
  message.set_from(self_);
  message.set_to(to);
  message.set_promised(state_.promised());
  events_.send(std::move(message));
}

void Council::Review(Clock::time_point now) {
  Commit();
  while (state_.changed_at() == 0 && !is_paused_ && IsInOffice(now)) {
    std::optional<Members> better = BetterMembers(now);
    if (!better) return;
    *state_.mutable_former_members() = std::exchange(*state_.mutable_members(), std::move(*better));
    state_.set_last(state_.last() + 1);
    state_.set_changed_at(state_.last());
    Propose({}, now);
  }
}

void Council::Commit() {
  const std::int64_t held = QuorumValue(
      static_cast<std::int64_t>(state_.last()),
      [](const Follower& follower) { return static_cast<std::int64_t>(follower.held); });
  committed_ = std::max(committed_, static_cast<std::uint64_t>(held));
  if (state_.changed_at() == 0 || committed_ < state_.changed_at()) return;
  state_.clear_changed_at();
  state_.clear_former_members();
  events_.archive({}, false);
}

// One at a time, so that majorities before and after still meet.
std::optional<Council::Members> Council::BetterMembers(Clock::time_point now) const {
  const auto is_fit = [&](const Follower& follower) {
    return !follower.is_released && now - follower.heard_at < lease_;
  };
  Members members = state_.members();
  for (const auto& [id, follower] : followers_) {
    const auto place = std::ranges::find(members, id, &v1::Councillor::id);
    if (place == members.end() || is_fit(follower)) continue;
    members.erase(place);
    return members;
  }
  for (const auto& [id, follower] : followers_) {
    const bool keeps_up = follower.held > 0 && follower.loyal_from > now - (lease_ / 2);
    if (members.size() >= kMostMembers || Lists(members, id)) continue;
    if (!is_fit(follower) || !keeps_up) continue;
    *members.Add() = follower.councillor;
    return members;
  }
  return std::nullopt;
}

void Council::ForgetFollowers(Clock::time_point now) {
  if (state_.changed_at() != 0 || is_paused_) return;
  std::erase_if(followers_, [&](const auto& each) {
    const auto& [id, follower] = each;
    if (Lists(state_.members(), id)) return false;
    if (!follower.is_released && now - follower.heard_at < timeout_) return false;
    CouncilMessage message;
    message.set_release(true);
    Send(id, std::move(message));
    return true;
  });
}

std::int64_t Council::QuorumValue(
    std::int64_t own, const std::function<std::int64_t(const Follower&)>& value_of) const {
  // A new leader starts with a majority. A change of members that an earlier one left half made
  // could otherwise be elected on later.
  const bool is_opening = state_.changed_at() != 0 && state_.former_members().empty();
  const auto among = [&](const Members& members) {
    std::vector<std::int64_t> values;
    for (const v1::Councillor& member : members) {
      values.push_back(member.id() == self_ ? own : value_of(followers_.at(member.id())));
    }
    std::ranges::sort(values, std::ranges::greater());
    return values[(is_opening ? values.size() : values.size() - 1) / 2];
  };
  const std::int64_t value = among(state_.members());
  return state_.former_members().empty() ? value : std::min(value, among(state_.former_members()));
}

}  // namespace dslaunch
