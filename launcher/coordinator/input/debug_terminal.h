#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/base/types.h"
#include "launcher/coordinator/input/debug_sessions.h"
#include "launcher/coordinator/output/console.h"

namespace dslaunch {

/// Shows the debugger of one rank at a time on the job's own terminal.
class DebugTerminal {
 public:
  /// `on_change` should call Choose and Draw.
  DebugTerminal(Console& console, DebugSessions& sessions, std::function<void()> on_change);
  DebugTerminal(const DebugTerminal&) = delete;
  DebugTerminal& operator=(const DebugTerminal&) = delete;
  ~DebugTerminal() { sessions_->SetTerminal(std::nullopt); }

  /// Returns whether a debugger needs the keyboard. One that steps lets others be answered.
  [[nodiscard]] bool Choose(bool is_usable, bool does_a_rank_ask);

  /// Shows the choice. Set the terminal's mode first, as a prompt invites typing.
  void Draw();

  /// Lets go of the screen until the next Draw, which shows the prompt again.
  void Clear();

  void Type(std::string keys);

  /// Whether any rank could be chosen.
  [[nodiscard]] bool HasSessions() const { return sessions_->NextFree(0).has_value(); }

 private:
  void Introduce(Rank rank);
  void Show(std::string_view screen);
  void Lend(bool is_lent);

  Console* console_;
  DebugSessions* sessions_;
  std::optional<Rank> chosen_;
  std::optional<Rank> shown_;
  v1::DebuggerKeys told_size_;
  bool is_lent_ = false;
  bool is_at_line_start_ = true;
  bool has_entered_line_ = false;
  bool has_explained_keys_ = false;
};

}  // namespace dslaunch
