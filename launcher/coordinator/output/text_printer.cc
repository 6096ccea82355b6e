#include "launcher/coordinator/output/text_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

constexpr std::string_view kReset = "\x1b[0m";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kYellow = "1;33";
constexpr std::string_view kBold = "1";
// No red, which would read as a failure.
constexpr auto kTagColours = std::to_array<std::string_view>(
    {"36", "32", "33", "35", "34", "1;36", "1;32", "1;33", "1;35", "1;34"});
constexpr std::size_t kMaxColourBytes = 128;

std::string Paint(std::string_view colour, std::string_view text) {
  return fmt::format("\x1b[{}m{}{}", colour, text, kReset);
}

/// How many bytes at the end are the start of a control sequence, or of a character.
std::size_t CutSequenceSize(std::string_view text) {
  const std::string_view tail = text.substr(std::min(text.rfind('\x1b'), text.size()));
  const bool is_cut =
      tail == "\x1b" || (tail.starts_with("\x1b[") && tail.size() < kMaxColourBytes &&
                         tail.find_first_not_of("0123456789;:?", 2) == std::string_view::npos);
  return is_cut ? tail.size() : CutCharacterSize(text);
}

/// Updates the sequences in force with those in `text`.
void TrackColour(std::string& colour, std::string_view text) {
  for (std::size_t at = text.find('\x1b'); at != std::string_view::npos;
       at = text.find('\x1b', at + 1)) {
    const std::string_view sequence = text.substr(at, ControlSequenceSize(text.substr(at)));
    if (!sequence.ends_with('m')) continue;
    if (sequence.find_first_not_of("0;", 2) == sequence.size() - 1) {
      colour.clear();
    } else {
      // One too long to repeat ends with its line, which must then still be reset.
      colour += sequence.size() > kMaxColourBytes ? kReset : sequence;
      while (colour.size() > kMaxColourBytes) colour.erase(0, colour.find('\x1b', 1));
    }
  }
}

}  // namespace

std::string TextPrinter::Prefix(const Origin& origin) const {
  std::string prefix = style_.timestamps ? LocalTimestamp(origin.time) + ' ' : "";
  if (!style_.tag) return prefix;
  const std::string tag = roster_->Tag(origin.ranks);
  const std::string_view colour =
      origin.ranks.size() > 1 ? kBold : kTagColours.at(origin.ranks.front() % kTagColours.size());
  return prefix + (style_.colour ? Paint(colour, tag) : tag) + ' ';
}

std::size_t TextPrinter::PrefixWidth(const Origin& origin) const {
  return (style_.timestamps ? kTimestampWidth : 0) +
         (style_.tag ? roster_->Tag(origin.ranks).size() + 1 : 0);
}

void TextPrinter::Print(const Origin& origin, std::string_view bytes) {
  const RankStream source = origin.First();
  if (bytes.empty()) return;
  if (interrupted_.erase(source) > 0 && bytes.starts_with('\n')) bytes.remove_prefix(1);
  if (bytes.empty()) return;
  EraseBars();
  if (speaker_ != source || (origin.ranks.size() > 1 && !open_)) EndOpenLine();
  speaker_ = source;

  const std::string prefix = Prefix(origin);
  const std::size_t margin = style_.terminal ? PrefixWidth(origin) : 0;
  bool at_start = !open_;
  if (out_.empty()) out_.reserve(bytes.size() + (bytes.size() / 4) + prefix.size());
  while (!bytes.empty()) {
    const std::string_view line = TakeLine(bytes);
    const bool ends = line.ends_with('\n');
    if (at_start) out_ += prefix;
    if (style_.terminal) {
      AppendToTerminal(origin, line.substr(0, line.size() - (ends ? 1 : 0)), margin, ends);
    } else {
      out_ += line;
    }
    at_start = ends;
  }
  open_ = at_start ? std::nullopt : std::optional(source);
  if (origin.ranks.size() > 1 && !open_) speaker_.reset();  // These rows are not one rank's.
}

void TextPrinter::AppendToTerminal(const Origin& origin, std::string_view text, std::size_t margin,
                                   bool ends) {
  Pen pen = std::move(pens_[origin.First()]);
  const std::string whole = pen.cut_sequence.append(text);
  // Our reset must not land inside a sequence, so the start of one waits for the rest.
  const std::size_t shown = whole.size() - (ends ? 0 : CutSequenceSize(whole));
  pen.cut_sequence = whole.substr(shown);
  const std::string_view ready = std::string_view(whole).substr(0, shown);
  // A lone rank without a tag has nothing to spoil, and may take the whole screen.
  const std::string confined =
      margin == 0 && roster_->HasOneRank() ? std::string(ready) : guard_.Confine(ready, margin);
  out_ += pen.colour;
  out_ += confined;
  TrackColour(pen.colour, confined);
  if (!pen.colour.empty()) out_ += kReset;
  if (ends) {
    out_ += '\n';
    guard_.OnNewline();
  }
  for (const Rank rank : origin.ranks) {
    const RankStream source{.rank = rank, .stream = origin.stream};
    if (pen.colour.empty() && pen.cut_sequence.empty()) {
      pens_.erase(source);
    } else {
      pens_[source] = pen;
    }
  }
}

void TextPrinter::Say(LogLevel level, std::string_view text, WallTime time) {
  std::string label = "dslaunch:";
  if (level == LogLevel::kWarning) label += " warning:";
  if (level == LogLevel::kDebug) label += " debug:";
  if (style_.colour) {
    const std::string_view calm = level == LogLevel::kWarning ? kYellow : kBold;
    label = Paint(level == LogLevel::kError ? kRed : calm, label);
  }
  if (style_.timestamps) label = LocalTimestamp(time) + ' ' + label;
  const std::string words = label + ' ' + Printable(text) + '\n';
  Insert(style_.github_actions ? DefuseWorkflowCommands(words) : words);
}

void TextPrinter::Insert(std::string_view lines) {
  EraseBars();
  EndOpenLine();
  out_ += lines;
}

void TextPrinter::ShowBars(std::span<const BarRow> rows, bool changed, std::size_t columns) {
  // Bars that have not moved are no reason to interrupt a prompt.
  if (!changed && (bar_rows_ > 0 || open_)) return;
  EraseBars();
  for (const BarRow& row : rows) {
    EndOpenLine();
    if (bar_rows_++ > 0) out_ += '\n';
    const Origin origin{
        .ranks = {&row.source.rank, 1}, .stream = row.source.stream, .time = row.time};
    const std::string text = Prefix(origin) + RowGuard().Confine(row.text, PrefixWidth(origin));
    // A row that wrapped could not be erased, so the terminal is told to cut it off instead.
    const bool may_wrap = text.size() >= columns || row.text.find('\t') != std::string_view::npos;
    out_ += may_wrap ? "\x1b[?7l" + text + "\x1b[?7h" : text;
    if (row.text.find('\x1b') != std::string_view::npos) out_ += kReset;
  }
}

void TextPrinter::OnLineEchoed() {
  if (!style_.terminal) return;
  out_ += guard_.Leave(/*is_open=*/true);
  open_.reset();
}

void TextPrinter::Finish() {
  EraseBars();
  // Bare output to a file or pipe is data, to which nothing is added.
  if (style_.tag || style_.timestamps || style_.terminal) {
    EndOpenLine();
  } else if (open_) {
    speaker_.reset();  // Nobody's now, so the next speaker ends it.
    open_->rank = ~Rank{0};
  }
  interrupted_.clear();
  pens_.clear();
}

void TextPrinter::EndOpenLine() {
  out_ += guard_.Leave(open_.has_value());
  if (!open_) return;
  out_ += '\n';
  interrupted_.insert(*open_);
  open_.reset();
}

void TextPrinter::EraseBars() {
  if (bar_rows_ == 0) return;
  out_ += "\r\x1b[K";
  while (--bar_rows_ > 0) out_ += "\x1b[A\x1b[K";
}

}  // namespace dslaunch
