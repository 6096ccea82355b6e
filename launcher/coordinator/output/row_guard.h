#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace dslaunch {

/// Keeps whoever is printing on a shared terminal within their own text: right of the tag, and in
/// the rows that they have written since anyone else last spoke. Colours pass, moves and erasures
/// are cut down to fit, and every other control sequence is dropped.
class RowGuard {
 public:
  /// `may_rise` says whether the rows above can be taken to be as we left them.
  explicit RowGuard(std::function<bool()> may_rise = nullptr) : may_rise_(std::move(may_rise)) {}

  /// What may be shown of a part of a line that follows a tag of `margin` columns.
  [[nodiscard]] std::string Confine(std::string_view text, std::size_t margin);

  void OnNewline();

  /// Someone else's turn. Returns the newlines that lead below all that was written, if the
  /// caller then ends a line that `is_open`.
  [[nodiscard]] std::string Leave(bool is_open);

 private:
  void Obey(std::string_view sequence, std::size_t margin, std::string& out);
  void Return(std::size_t margin, std::string& out);
  void Rise(std::size_t rows, std::size_t margin, std::string& out);

  std::function<bool()> may_rise_;
  /// Both err on the low side, as wide characters and wrapped lines count once.
  std::size_t column_ = 0;
  std::size_t rows_above_ = 0;
  std::size_t rows_below_ = 0;
  bool is_blank_ = true;  ///< The cursor's row holds a tag at most.
};

/// Whether the text redraws several lines: it moves up in any other way than tqdm's bare ESC [ A.
[[nodiscard]] bool RedrawsRowsAbove(std::string_view text);

}  // namespace dslaunch
