#include "launcher/command/pictures/page_log.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "launcher/base/redaction.h"
#include "launcher/base/text.h"
#include "launcher/command/records/output_log.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/model/progress/job_progress.h"

namespace dslaunch {
namespace {

constexpr std::size_t kFirstPageBytes = std::size_t{512} << 10U;
constexpr std::size_t kLastPageBytes = std::size_t{4} << 20U;
constexpr std::size_t kLongestPageLine = 4000;
constexpr std::size_t kBytesBesideText = 24;

std::string WithoutMarkedSecrets(const v1::LogEntry::Printed& printed) {
  const std::string_view text = printed.text();
  std::string shown;
  std::size_t done = 0;
  for (const auto& secret : printed.secrets()) {
    const std::size_t begin = std::min<std::size_t>(secret.begin(), text.size());
    if (begin >= done) shown.append(text.substr(done, begin - done)).append(kRedacted);
    done = std::clamp<std::size_t>(secret.end(), done, text.size());
  }
  return shown.append(text.substr(done));
}

class PageLogReader {
 public:
  explicit PageLogReader(std::int64_t started_at_unix_ms)
      : began_at_us_(started_at_unix_ms * 1000) {}

  void Add(const v1::LogEntry& entry) {
    const OutputSieve::Verdict verdict = sieve_.Judge(entry);
    if (verdict == OutputSieve::Verdict::kRepeat) return;
    if (entry.has_layout()) {
      if (std::exchange(attempt_, entry.layout().attempt()) != entry.layout().attempt()) EndLines();
      return;
    }
    seconds_ = static_cast<double>(entry.unix_us() - began_at_us_) / 1e6;
    if (verdict == OutputSieve::Verdict::kAfterGap) Say("some output was not kept here");
    if (entry.has_printed()) AddPrinted(entry.printed());
    if (entry.has_said()) Say(entry.said().text());
  }

  PageLog Finish() && {
    EndLines();
    if (log_.left_out > 0) {
      log_.lines.push_back({.seconds = last_.front().seconds,
                            .attempt = last_.front().attempt,
                            .text = Count(log_.left_out, "line") + " left out here"});
    }
    std::ranges::move(last_, std::back_inserter(log_.lines));
    for (PageLog::Line& line : log_.lines) line.text = Redact(Printable(line.text));
    return std::move(log_);
  }

 private:
  struct Unfinished {
    PageLog::Line line;
    bool is_at_return = false;  ///< What comes next is drawn over it.
  };

  void Say(std::string_view text) {
    while (!text.empty()) {
      std::string_view line = TakeLine(text);
      if (line.ends_with('\n')) line.remove_suffix(1);
      Keep({.seconds = seconds_, .attempt = attempt_, .text = Clip(line, kLongestPageLine)});
    }
  }

  void AddPrinted(const v1::LogEntry::Printed& printed) {
    Unfinished& open = unfinished_[{printed.rank(), printed.is_stderr()}];
    const std::string text = WithoutMarkedSecrets(printed);
    for (std::string_view rest = text; !rest.empty();) {
      const auto* end = std::ranges::find_if(rest, [](char c) { return c == '\n' || c == '\r'; });
      const std::string_view piece(rest.begin(), end);
      if (!piece.empty() && std::exchange(open.is_at_return, false)) open.line.text.clear();
      open.line.text += piece.substr(0, kLongestPageLine + 1 - open.line.text.size());
      open.line.seconds = seconds_;
      open.line.attempt = attempt_;
      open.line.rank = printed.rank();
      if (end == rest.end()) return;
      open.is_at_return = *end == '\r';
      if (*end == '\n') EndLine(open);
      rest.remove_prefix(piece.size() + 1);
    }
  }

  void EndLine(Unfinished& open) {
    PageLog::Line line = std::exchange(open.line, {});
    if (Trim(line.text).empty() || IsRedrawn(line.text)) return;
    line.text = Clip(line.text, kLongestPageLine);
    Keep(std::move(line));
  }

  void EndLines() {
    for (auto& [stream, open] : std::exchange(unfinished_, {})) EndLine(open);
  }

  void Keep(PageLog::Line line) {
    const bool is_early = first_bytes_ < kFirstPageBytes;
    (is_early ? first_bytes_ : last_bytes_) += line.text.size() + kBytesBesideText;
    (is_early ? log_.lines : last_).push_back(std::move(line));
    for (; last_bytes_ > kLastPageBytes; ++log_.left_out) {
      last_bytes_ -= last_.front().text.size() + kBytesBesideText;
      last_.pop_front();
    }
  }

  std::int64_t began_at_us_;
  OutputSieve sieve_;
  Attempt attempt_ = 1;
  double seconds_ = 0;
  std::map<std::pair<Rank, bool>, Unfinished> unfinished_;
  PageLog log_;
  std::deque<PageLog::Line> last_;
  std::size_t first_bytes_ = 0;
  std::size_t last_bytes_ = 0;
};

}  // namespace

PageLog ReadPageLog(const std::filesystem::path& folder, const JobView& job) {
  if (job.record.detached()) {
    PageLogReader reader(job.record.report().started_at_unix_ms());
    OutputLogReader files(folder);
    while (const auto entry = files.Next()) reader.Add(*entry);
    return std::move(reader).Finish();
  }
  PageLog log{.is_only_last_lines = true};
  for (const v1::Chronicle::Line& line : job.record.chronicle().last_lines()) {
    log.lines.push_back({.seconds = line.seconds(),
                         .attempt = line.attempt(),
                         .rank = line.rank(),
                         .text = line.text()});
  }
  return log;
}

}  // namespace dslaunch
