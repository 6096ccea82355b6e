#include "launcher/model/diagnosis/watchdog_words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <string>

#include "launcher/base/text.h"

namespace dslaunch {
namespace {

constexpr std::string_view kTimedOut = "Watchdog caught collective operation timeout";
constexpr std::string_view kLastEnqueued = "ast enqueued ";

/// "Received a dump signal" is not among them: the rank that never arrived prints that too.
constexpr auto kGivingUp = std::to_array<std::string_view>(
    {kTimedOut, "Terminating the process after attempting to dump debug info", "watchdog got stuck",
     "ncclRemoteError"});

bool GivesUp(std::string_view line) {
  return std::ranges::any_of(
      kGivingUp, [&](std::string_view words) { return absl::StrContains(line, words); });
}

/// The word that follows `label` and the next `separator`.
std::string_view WordAfter(std::string_view line, std::string_view label, char separator) {
  const std::size_t at = line.find(separator, line.find(label));
  if (at == std::string_view::npos) return {};
  line = Trim(line.substr(at + 1));
  return line.substr(0, line.find_first_of(",. )"));
}

}  // namespace

bool IsWatchdogLine(std::string_view line) {
  return GivesUp(line) || absl::StrContains(line, kLastEnqueued);
}

bool WatchdogGaveUp(const v1::RankEnded& end) {
  return std::ranges::any_of(end.watchdog_lines(), GivesUp);
}

std::optional<v1::RankRecord> RecordFromWatchdog(const v1::RankEnded& end) {
  const auto& lines = end.watchdog_lines();
  const auto status =
      std::ranges::find_if(lines.rbegin(), lines.rend(), [](const std::string& line) {
        return absl::StrContains(line, kLastEnqueued) && absl::StrContains(line, "(default_pg)");
      });
  // Sends and receives are numbered by each rank for itself.
  const bool is_p2p = std::ranges::any_of(lines, [](const std::string& line) {
    const std::string_view type = WordAfter(line, "OpType", '=');
    return type == "SEND" || type == "RECV" || type == "COALESCED";
  });
  if (status == lines.rend() || is_p2p) return std::nullopt;
  // Both are -1 before the first collective.
  const auto number_after = [&](std::string_view label) {
    const auto number = ParseNumber<std::int64_t>(WordAfter(*status, label, ':'));
    return static_cast<std::uint64_t>(std::max<std::int64_t>(number.value_or(0), 0));
  };
  const std::uint64_t completed = number_after("last completed ");

  v1::RankRecord record;
  record.set_rank(end.rank());
  v1::GroupRecord& group = *record.add_groups();
  group.set_name("0");
  group.set_is_whole_job(true);
  group.set_last_called(number_after(kLastEnqueued));
  if (completed >= group.last_called()) return record;
  v1::Collective& call = *group.add_calls();
  call.set_number(completed + 1);
  for (const std::string& line : lines) {
    if (ParseNumber<std::uint64_t>(WordAfter(line, "SeqNum", '=')) != call.number()) continue;
    call.set_name(absl::AsciiStrToLower(WordAfter(line, "OpType", '=')));
    call.set_inputs("[" + std::string(WordAfter(line, "NumelIn", '=')) + "]");
  }
  return record;
}

}  // namespace dslaunch
