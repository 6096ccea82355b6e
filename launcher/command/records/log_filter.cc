#include "launcher/command/records/log_filter.h"

#include <re2/re2.h>

#include <string>
#include <string_view>

#include "launcher/base/text.h"
#include "launcher/coordinator/output/safe_text.h"

namespace dslaunch {
namespace {

/// A longer line is searched in pieces.
constexpr std::size_t kLongestSearched = std::size_t{1} << 20U;

/// Colours must not hide a match.
bool HasMatch(std::string_view line, const RE2& pattern) {
  if (line.find('\x1b') == std::string_view::npos) return RE2::PartialMatch(line, pattern);
  return RE2::PartialMatch(Printable(line), pattern);
}

}  // namespace

LogFilter::LogFilter(const JobsCommand& command)
    : attempt_(command.attempt),
      since_(command.since),
      pattern_(command.grep ? std::make_shared<RE2>(*command.grep) : nullptr) {}

bool LogFilter::Narrow(v1::LogEntry& entry, Attempt attempt) {
  // What is said before any rank starts belongs to the first attempt.
  if ((attempt_ && attempt_ != std::max<Attempt>(attempt, 1)) || !IsRecent(entry)) return false;
  if (!pattern_) return true;
  // The launcher's further lines quote the ranks, which would show twice.
  if (std::string_view said = entry.said().text(); !entry.has_printed()) {
    return HasMatch(Trim(TakeLine(said)), *pattern_);
  }

  v1::LogEntry::Printed& printed = *entry.mutable_printed();
  const std::string text = std::exchange(*printed.mutable_text(), {});
  v1::LogEntry& unfinished = unfinished_[{printed.rank(), printed.is_stderr()}];
  std::string line = std::move(*unfinished.mutable_printed()->mutable_text());
  unfinished = entry;
  for (const char letter : text) {
    const bool is_end = letter == '\n' || letter == '\r';
    if (!is_end) line += letter;
    if (!is_end && line.size() < kLongestSearched) continue;
    if (!line.empty() && HasMatch(line, *pattern_)) printed.mutable_text()->append(line) += '\n';
    line.clear();
  }
  unfinished.mutable_printed()->set_text(std::move(line));
  return !printed.text().empty();
}

std::vector<v1::LogEntry> LogFilter::TakeUnfinished() {
  std::vector<v1::LogEntry> wanted;
  for (auto& [stream, entry] : std::exchange(unfinished_, {})) {
    if (entry.printed().text().empty() || !HasMatch(entry.printed().text(), *pattern_)) continue;
    *entry.mutable_printed()->mutable_text() += '\n';
    wanted.push_back(std::move(entry));
  }
  return wanted;
}

bool LogFilter::MayWantBefore(const v1::LogEntry& entry, Attempt attempt) const {
  const Attempt next = entry.has_layout() ? entry.layout().attempt() : attempt;
  const bool is_in_attempt = !attempt_ || (attempt <= *attempt_ && *attempt_ <= next);
  return is_in_attempt && (entry.has_layout() || IsRecent(entry));
}

bool LogFilter::IsRecent(const v1::LogEntry& entry) const {
  return !since_ || std::chrono::microseconds(entry.unix_us()) >=
                        std::chrono::floor<std::chrono::microseconds>(since_->time_since_epoch());
}

}  // namespace dslaunch
