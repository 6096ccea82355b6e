#include "launcher/coordinator/input/debug_terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "launcher/coordinator/input/debugger_keys.h"
#include "launcher/coordinator/output/standard_streams.h"

namespace dslaunch {
namespace {

bool IsOnScreen(const Console& console, Rank rank, Stream stream) {
  return console.Shows(rank, stream) &&
         MayBeWatched(stream == Stream::kStdout ? STDOUT_FILENO : STDERR_FILENO);
}

}  // namespace

DebugTerminal::DebugTerminal(Console& console, DebugSessions& sessions,
                             std::function<void()> on_change)
    : console_(&console), sessions_(&sessions) {
  const auto on_printed = [this](const v1::Output::Block& block) {
    const Stream stream = block.is_stderr() ? Stream::kStderr : Stream::kStdout;
    if (!IsOnScreen(*console_, block.rank(), stream)) Show(block.data());
  };
  sessions.SetTerminal(
      DebugSessions::Terminal{.on_change = std::move(on_change),
                              .on_screen = [this](std::string_view screen) { Show(screen); },
                              .on_printed = on_printed});
}

bool DebugTerminal::Choose(bool is_usable, bool does_a_rank_ask) {
  chosen_ = is_usable ? sessions_->NextFree(chosen_.value_or(0)) : std::nullopt;
  return chosen_ && (sessions_->Of(*chosen_).is_at_prompt || !does_a_rank_ask);
}

void DebugTerminal::Draw() {
  if (shown_ != chosen_) Clear();
  sessions_->SetAtTerminal(chosen_);
  if (!chosen_) return;
  if (!shown_) Introduce(*chosen_);
  Lend(sessions_->Of(*chosen_).is_at_prompt);
  v1::DebuggerKeys size = KeysWithSize("");
  if (size.columns() != told_size_.columns() || size.rows() != told_size_.rows()) {
    told_size_ = size;
    sessions_->TypeAtTerminal(std::move(size));
  }
}

void DebugTerminal::Clear() {
  Lend(false);
  shown_.reset();
  told_size_.Clear();
}

void DebugTerminal::Type(std::string keys) {
  if (!shown_) return;
  const std::size_t leave = keys.find(kLeaveKey);
  if (leave != std::string::npos) keys.resize(leave);
  has_entered_line_ = has_entered_line_ || keys.find('\n') != std::string::npos;
  sessions_->TypeAtTerminal(KeysWithSize(std::move(keys)));
  if (leave != std::string::npos) chosen_ = sessions_->NextFree(*shown_ + 1);
}

void DebugTerminal::Introduce(Rank rank) {
  shown_ = rank;
  Lend(true);
  Show(fmt::format("dslaunch: rank {} is in the debugger{}\n", rank,
                   std::exchange(has_explained_keys_, true)
                       ? ""
                       : "; Ctrl-] goes to the next that waits, Ctrl-\\ stops the job"));
  const DebugSessions::Session& session = sessions_->Of(rank);
  Show(IsOnScreen(*console_, rank, Stream::kStdout) ? session.page : session.history);
}

void DebugTerminal::Show(std::string_view screen) {
  if (screen.empty()) return;
  is_at_line_start_ = screen.ends_with('\n');
  // Only here can other output come between without spoiling a line or hiding the answer.
  if (const std::size_t end = screen.find('\n');
      has_entered_line_ && end != std::string_view::npos) {
    has_entered_line_ = false;
    console_->WriteToTerminal(screen.substr(0, end + 1));
    console_->ReleaseHeld();
    screen.remove_prefix(end + 1);
  }
  console_->WriteToTerminal(screen);
}

void DebugTerminal::Lend(bool is_lent) {
  if (std::exchange(is_lent_, is_lent) == is_lent) return;
  if (!is_lent && !is_at_line_start_) Show("\n");
  console_->LendTerminal(is_lent);
}

}  // namespace dslaunch
