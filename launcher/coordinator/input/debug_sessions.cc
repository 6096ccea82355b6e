#include "launcher/coordinator/input/debug_sessions.h"

#include <fmt/format.h>
#include <termios.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

constexpr std::size_t kKeptScreenBytes = 8U << 10U;

/// All ranks often reach the same breakpoint.
constexpr std::size_t kMostAnnounced = 8;

/// Keeps the end, from the start of a line if there is one.
void AppendToRecent(std::string& recent, std::string_view bytes) {
  recent += bytes;
  if (recent.size() <= kKeptScreenBytes) return;
  const std::size_t excess = recent.size() - kKeptScreenBytes;
  const std::size_t newline = recent.find('\n', excess);
  recent.erase(0, newline == std::string::npos ? excess : newline + 1);
}

std::vector<Rank> RanksIn(const std::map<Rank, DebugSessions::Session>& sessions) {
  std::vector<Rank> ranks;
  ranks.reserve(sessions.size());
  for (const auto& [rank, session] : sessions) ranks.push_back(rank);
  return ranks;
}

}  // namespace

DebugSessions::DebugSessions(boost::asio::io_context& io, std::string job_id, Console& console,
                             Events events)
    : job_id_(std::move(job_id)), console_(&console), events_(std::move(events)), review_(io) {}

void DebugSessions::Close() {
  world_size_ = 0;
  while (!attachments_.empty()) {
    Dismiss(attachments_.begin()->first, "the job is stopping its ranks");
  }
  if (sessions_.empty()) return;
  sessions_.clear();
  OnChange();
}

void DebugSessions::OnNews(NodeId node, const v1::DebuggerNews& news) {
  const Rank rank = news.rank();
  if (rank >= world_size_) return;
  switch (news.state()) {
    case v1::DebuggerNews::AT_PROMPT:
      OnPrompt(node, news);
      return;
    case v1::DebuggerNews::STEPPING:
      if (sessions_.contains(rank)) sessions_.at(rank).is_at_prompt = false;
      break;
    case v1::DebuggerNews::RUNS_ON:
      sessions_.erase(rank);
      ShowAttached(rank, fmt::format("rank {} runs on; Ctrl-C leaves", rank));
      break;
    case v1::DebuggerNews::ENDED:
      sessions_.erase(rank);
      Dismiss(rank, fmt::format("rank {} has ended", rank));
      break;
    default:
      OnScreen(rank, news.screen());
      return;
  }
  OnChange();
}

void DebugSessions::OnPrompt(NodeId node, const v1::DebuggerNews& news) {
  const Rank rank = news.rank();
  const bool is_new = !sessions_.contains(rank);
  Session& session = sessions_[rank];
  session.node = node;
  session.is_at_prompt = true;
  session.page.clear();
  if (is_new) {
    for (const std::string& line : news.last_lines()) {
      AppendToRecent(session.history, Printable(line) + '\n');
    }
  }
  OnChange();
  if (is_new && at_terminal_ != rank && !attachments_.contains(rank) &&
      sessions_.size() <= kMostAnnounced) {
    console_->Insist(fmt::format("rank {} waits in the debugger: {}", rank, CommandFor(rank)));
  }
}

void DebugSessions::OnScreen(Rank rank, const std::string& screen) {
  const auto session = sessions_.find(rank);
  if (session == sessions_.end()) return;
  AppendToRecent(session->second.history, screen);
  AppendToRecent(session->second.page, screen);
  ShowAttached(rank, "", screen);
  if (at_terminal_ == rank) terminal_->on_screen(screen);
}

void DebugSessions::OnOutput(const v1::Output& output) {
  if (sessions_.empty() && attachments_.empty()) return;
  for (const v1::Output::Block& block : output.blocks()) {
    const Rank rank = block.rank();
    if (sessions_.contains(rank)) AppendToRecent(sessions_.at(rank).history, block.data());
    if (attachments_.contains(rank)) ShowAttached(rank, "", block.data());
    if (at_terminal_ == rank) terminal_->on_printed(block);
  }
}

std::string DebugSessions::Attach(Client client, std::optional<Rank> wanted, Show show) {
  if (std::string refusal = WhyNot(wanted); !refusal.empty()) return refusal;
  const Rank rank = wanted.value_or(sessions_.begin()->first);
  attachments_[rank] = {.client = client, .node = Of(rank).node, .show = std::move(show)};
  ShowAttached(rank, fmt::format("attached to rank {}; Ctrl-] leaves it waiting", rank),
               Of(rank).history);
  OnChange();
  return "";
}

std::string DebugSessions::WhyNot(std::optional<Rank> wanted) const {
  if (world_size_ == 0) return "its ranks are not running now";
  if (wanted >= world_size_) {
    return fmt::format("it has no rank {}, only {}", *wanted, Count(world_size_, "rank"));
  }
  if (!wanted && sessions_.size() > 1) {
    return NameRanks(RanksIn(sessions_)) + " are in the debugger; choose one with --rank";
  }
  if (sessions_.empty()) return "no rank is in the debugger; a rank stops there at breakpoint()";
  const Rank rank = wanted.value_or(sessions_.begin()->first);
  if (!sessions_.contains(rank)) {
    return fmt::format("rank {} is not in the debugger, unlike {}", rank,
                       NameRanks(RanksIn(sessions_)));
  }
  if (attachments_.contains(rank)) {
    return fmt::format("another `dslaunch attach` is at rank {}; leave that one first", rank);
  }
  return "";
}

void DebugSessions::Type(Client client, v1::DebuggerKeys keys) {
  const auto found = std::ranges::find_if(
      attachments_, [&](const auto& entry) { return entry.second.client == client; });
  if (found == attachments_.end()) return;
  const Rank rank = found->first;
  if (!sessions_.contains(rank) && keys.keys().find(CINTR) != std::string::npos) {
    Dismiss(rank, "");
    return;
  }
  keys.set_rank(rank);
  events_.send(found->second.node, std::move(keys));
}

void DebugSessions::Leave(Client client) {
  const auto is_its = [&](const auto& entry) { return entry.second.client == client; };
  if (std::erase_if(attachments_, is_its) > 0) OnChange();
}

std::string DebugSessions::Describe() const {
  if (sessions_.empty()) return "";
  const std::optional<Rank> free = NextFree(0);
  return fmt::format("{} {} in the debugger{}", NameRanks(RanksIn(sessions_)),
                     sessions_.size() == 1 ? "is" : "are",
                     free ? ": " + CommandFor(*free) : ", with somebody attached");
}

std::string DebugSessions::CommandFor(Rank rank) const {
  return fmt::format("dslaunch attach {} --rank {}", job_id_, rank);
}

std::optional<Rank> DebugSessions::NextFree(Rank from) const {
  const auto is_free = [this](const auto& entry) { return !attachments_.contains(entry.first); };
  auto found = std::find_if(sessions_.lower_bound(from), sessions_.end(), is_free);
  if (found == sessions_.end()) found = std::ranges::find_if(sessions_, is_free);
  return found == sessions_.end() ? std::nullopt : std::optional(found->first);
}

void DebugSessions::SetAtTerminal(std::optional<Rank> rank) {
  if (std::exchange(at_terminal_, rank) != rank) ReviewSoon();
}

void DebugSessions::TypeAtTerminal(v1::DebuggerKeys keys) const {
  keys.set_rank(at_terminal_.value());
  events_.send(Of(*at_terminal_).node, std::move(keys));
}

void DebugSessions::ShowAttached(Rank rank, std::string words, std::string screen) const {
  if (!attachments_.contains(rank)) return;
  v1::DebuggerView view;
  view.set_words(std::move(words));
  view.set_screen(std::move(screen));
  attachments_.at(rank).show(std::move(view));
}

void DebugSessions::Dismiss(Rank rank, std::string words) {
  const auto attachment = attachments_.extract(rank);
  if (attachment.empty()) return;
  v1::DebuggerView view;
  view.set_words(std::move(words));
  view.set_is_last(true);
  attachment.mapped().show(std::move(view));
}

void DebugSessions::OnChange() {
  if (terminal_) terminal_->on_change();
  ReviewSoon();
}

void DebugSessions::ReviewSoon() {
  review_.StartAfter(Duration(0), [this] {
    const auto is_attended = [this](const auto& entry) {
      return at_terminal_ == entry.first || attachments_.contains(entry.first);
    };
    const auto waits = [](const auto& entry) { return entry.second.is_at_prompt; };
    auto now = internal::Event::NO_SESSION;
    if (std::ranges::any_of(sessions_, waits)) now = internal::Event::UNATTENDED;
    if (std::ranges::any_of(sessions_, is_attended)) now = internal::Event::ATTENDED;
    if (std::exchange(told_, now) != now) events_.on_debugging(now);
  });
}

}  // namespace dslaunch
