#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "launcher/coordinator/output/printer.h"
#include "launcher/coordinator/output/roster.h"
#include "launcher/coordinator/output/row_guard.h"

namespace dslaunch {

struct TextStyle {
  bool tag = true;
  bool timestamps = false;
  bool terminal = false;  ///< It obeys control sequences.
  bool colour = false;
  bool github_actions = false;
  /// Whether nobody else writes on that terminal now.
  std::function<bool()> is_alone;
};

/// Tags each line once. An unfinished line is ended when someone else speaks, and goes on under a
/// new tag.
class TextPrinter final : public Printer {
 public:
  static constexpr std::size_t kTimestampWidth =
      std::string_view("2000-01-01T00:00:00.000 ").size();

  /// `roster` must outlive the printer.
  TextPrinter(TextStyle style, const Roster& roster)
      : style_(std::move(style)), roster_(&roster), guard_(style_.is_alone) {}

  void Print(const Origin& origin, std::string_view bytes) override;
  void Say(LogLevel level, std::string_view text, WallTime time) override;
  void Insert(std::string_view lines) override;
  void ShowBars(std::span<const BarRow> rows, bool changed, std::size_t columns) override;
  void OnLineEchoed() override;
  void Finish() override;

 private:
  /// What a rank has left in force on a terminal, which must not reach other ranks' lines.
  struct Pen {
    std::string colour;
    std::string cut_sequence;
  };

  [[nodiscard]] std::string Prefix(const Origin& origin) const;
  [[nodiscard]] std::size_t PrefixWidth(const Origin& origin) const;
  void AppendToTerminal(const Origin& origin, std::string_view text, std::size_t margin, bool ends);
  void EndOpenLine();
  void EraseBars();

  TextStyle style_;
  const Roster* roster_;
  std::optional<RankStream> open_;    ///< Whose line the cursor is in.
  std::set<RankStream> interrupted_;  ///< Those whose line we ended for them.
  std::map<RankStream, Pen> pens_;
  RowGuard guard_;
  std::optional<RankStream> speaker_;  ///< Who printed last, and may go back over those rows.
  std::size_t bar_rows_ = 0;
};

}  // namespace dslaunch
