#include "launcher/coordinator/output/row_guard.h"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

constexpr char kEscape = '\x1b';

std::string_view ParametersOf(std::string_view sequence) {
  return sequence.substr(2, sequence.size() - 3);
}

void AppendMove(std::size_t steps, char direction, std::string& out) {
  if (steps > 0) out += fmt::format("\x1b[{}{}", steps, direction);
}

/// The size of what starts with ESC and is no whole control sequence, such as a window's title.
std::size_t OtherEscapeSize(std::string_view text) {
  if (text.size() > 1 && std::string_view("]PX^_").find(text[1]) != std::string_view::npos) {
    // Its end is BEL, or the escape that comes next. Without one, the text is worth more.
    const std::size_t end = text.find_first_of("\a\x1b", 2);
    if (end == std::string_view::npos) return 2;
    return text[end] == '\a' ? end + 1 : end;
  }
  std::size_t size = 1;
  while (size < text.size() && text[size] >= ' ' && text[size] <= '/') ++size;
  return size < text.size() && text[size] >= '0' && text[size] <= '~' ? size + 1 : size;
}

/// U+0080 to U+009F are controls too, and a lone first byte could become one.
bool StartsWithHighControl(std::string_view text) {
  return text.front() == '\xc2' && (text.size() < 2 || static_cast<unsigned char>(text[1]) < 0xa0);
}

}  // namespace

std::string RowGuard::Confine(std::string_view text, std::size_t margin) {
  std::string out;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    std::size_t size = 1;
    if (const std::size_t sequence = ControlSequenceSize(text)) {
      size = sequence;
      Obey(text.substr(0, size), margin, out);
    } else if (byte == kEscape) {
      size = OtherEscapeSize(text);
    } else if (byte == '\r') {
      Return(margin, out);
    } else if (byte == '\b' && column_ > 0) {
      --column_;
      out += '\b';
    } else if (StartsWithHighControl(text)) {
      size = text.size() > 1 && static_cast<unsigned char>(text[1]) >= 0x80 ? 2 : 1;
    } else if (byte >= ' ' || byte == '\t' || byte == '\a') {
      if (byte >= ' ' && byte <= '~') ++column_;
      is_blank_ = false;
      out += text.front();
    }
    text.remove_prefix(size);
  }
  return out;
}

void RowGuard::Obey(std::string_view sequence, std::size_t margin, std::string& out) {
  const std::string_view parameters = ParametersOf(sequence);
  if (parameters.find_first_not_of("0123456789;:") != std::string_view::npos) return;
  const std::size_t number = ParseNumber<std::size_t>(parameters).value_or(0);
  const std::size_t steps = std::max<std::size_t>(number, 1);
  switch (sequence.back()) {
    case 'm':  // Colours, and edits to the right of the cursor.
    case '@':
    case 'P':
    case 'X':
    case 'C':
      out += sequence;
      break;
    case 'D':
      AppendMove(std::min(steps, column_), 'D', out);
      column_ -= std::min(steps, column_);
      break;
    case 'G':
      Return(margin, out);
      AppendMove(steps - 1, 'C', out);
      break;
    case 'K':
      if (number != 0) Return(margin, out);
      is_blank_ = is_blank_ || number != 0;
      out += "\x1b[K";
      break;
    case 'J':
      if (number == 0) out += "\x1b[J";
      break;
    case 'A':
    case 'F':
      Rise(steps, margin, out);
      break;
    case 'B':
    case 'E':
      AppendMove(std::min(steps, rows_below_), 'B', out);
      rows_above_ += std::min(steps, rows_below_);
      rows_below_ -= std::min(steps, rows_below_);
      is_blank_ = false;
      Return(margin, out);
      break;
    default:
      break;
  }
}

void RowGuard::Return(std::size_t margin, std::string& out) {
  out += '\r';
  AppendMove(margin, 'C', out);
  column_ = 0;
}

void RowGuard::Rise(std::size_t rows, std::size_t margin, std::string& out) {
  rows = std::min(rows, rows_above_);
  if (rows == 0 || !may_rise_ || !may_rise_()) return;
  const bool gives_row_up = is_blank_ && rows_below_ == 0;
  if (gives_row_up) out += "\r\x1b[K";
  rows_above_ -= rows;
  rows_below_ += gives_row_up ? rows - 1 : rows;
  is_blank_ = false;
  AppendMove(rows, 'A', out);
  Return(margin, out);
}

void RowGuard::OnNewline() {
  column_ = 0;
  ++rows_above_;
  is_blank_ = rows_below_ == 0;
  if (rows_below_ > 0) --rows_below_;
}

std::string RowGuard::Leave(bool is_open) {
  std::string newlines(rows_below_ + (is_open || is_blank_ ? 0 : 1), '\n');
  column_ = rows_above_ = rows_below_ = 0;
  is_blank_ = true;
  return newlines;
}

bool RedrawsRowsAbove(std::string_view text) {
  for (std::size_t at = text.find(kEscape); at != std::string_view::npos;
       at = text.find(kEscape, at + 1)) {
    const std::string_view sequence = text.substr(at, ControlSequenceSize(text.substr(at)));
    if (sequence.ends_with('F') || (sequence.ends_with('A') && !ParametersOf(sequence).empty())) {
      return true;
    }
  }
  return false;
}

}  // namespace dslaunch
