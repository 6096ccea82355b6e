#include "launcher/command/hooks/event_text.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "launcher/command/records/chronicle.h"
#include "launcher/coordinator/output/report_files.h"
#include "launcher/coordinator/output/safe_text.h"
#include "launcher/coordinator/output/summary.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

/// Slack refuses a message with more than 3,000 characters in one text.
constexpr std::size_t kLongestSlackText = 2800;

/// The verdict that the event is about, or null.
const v1::Cause* CauseBehind(const v1::Happening& happening, const v1::Report& report) {
  if (report.has_cause()) return &report.cause();
  const int index =
      static_cast<int>(happening.attempt()) - (happening.kind() == v1::Happening::RESTART ? 2 : 1);
  const bool has_one =
      happening.kind() == v1::Happening::FAILURE || happening.kind() == v1::Happening::RESTART;
  if (!has_one || index < 0 || index >= report.history_size()) return nullptr;
  return &report.history(index).cause();
}

std::string_view EmojiFor(const v1::Happening& happening, const v1::Report& report) {
  switch (happening.kind()) {
    case v1::Happening::START:
    case v1::Happening::RESTART:
      return ":arrow_forward:";
    case v1::Happening::FAILURE:
      return ":x:";
    case v1::Happening::END:
      return report.exit_code() == 0 ? ":white_check_mark:" : ":octagonal_sign:";
    default:
      return ":warning:";
  }
}

/// The cause is at the start of such a text, and the error itself at its end.
std::string WithoutMiddle(const std::string& text) {
  if (text.size() <= kLongestSlackText) return text;
  const std::size_t tail = text.size() - (kLongestSlackText * 3 / 4);
  return Clip(text, kLongestSlackText / 4) + ToUtf8(text.substr(tail));
}

std::string DetailsOf(const v1::Happening& happening, const v1::Report& report) {
  const v1::Cause* cause = CauseBehind(happening, report);
  if (happening.kind() == v1::Happening::FAILURE && cause != nullptr) return DescribeCause(*cause);
  const std::size_t newline = happening.text().find('\n');
  return newline == std::string::npos ? "" : happening.text().substr(newline + 1);
}

}  // namespace

std::string FormatEventLine(const v1::Happening& happening, const v1::Report& report) {
  const std::string_view text = happening.text();
  const std::string& job = report.name().empty() ? report.job_id() : report.name();
  return fmt::format("{}: {}", job.empty() ? "dslaunch" : Printable(job),
                     text.substr(0, text.find('\n')));
}

std::string FormatEventJson(const v1::Happening& happening, const v1::Report& report) {
  using Json = nlohmann::ordered_json;
  v1::Report outline = report;
  outline.clear_ranks();
  if (const v1::Cause* cause = CauseBehind(happening, report)) *outline.mutable_cause() = *cause;
  const std::string details = DetailsOf(happening, report);
  Json json = {{"schema", nullptr},
               {"event", NameEvent(happening.kind())},
               {"time", UtcTimestamp(std::chrono::system_clock::now())},
               {"attempt", happening.attempt()},
               {"text", FormatEventLine(happening, report)},
               {"details", details.empty() ? Json() : Json(details)}};
  json.update(Json::parse(FormatJsonReport(outline)));
  json.erase("ranks");
  if (report.status() == v1::Report::RUNNING) json["exit_code"] = nullptr;
  return json.dump() + '\n';
}

std::string FormatSlackMessage(const v1::Happening& happening, const v1::Report& report) {
  using Json = nlohmann::ordered_json;
  const std::string line = fmt::format("{} {}", EmojiFor(happening, report),
                                       Clip(FormatEventLine(happening, report), kLongestSlackText));
  std::string facts = report.job_id().empty() ? "before the job began" : "job " + report.job_id();
  if (report.has_progress()) facts += ", " + DescribeProgress(report.progress());
  const auto plain = [](const std::string& text) {
    return Json{{"type", "plain_text"}, {"text", text}, {"emoji", true}};
  };
  Json blocks = Json::array({{{"type", "section"}, {"text", plain(line)}}});
  if (const std::string details = DetailsOf(happening, report); !details.empty()) {
    const Json text = {{"type", "text"}, {"text", WithoutMiddle(details)}};
    const Json code = {{"type", "rich_text_preformatted"}, {"elements", Json::array({text})}};
    blocks.push_back({{"type", "rich_text"}, {"elements", Json::array({code})}});
  }
  blocks.push_back({{"type", "context"}, {"elements", Json::array({plain(facts)})}});
  // Notifications show `text`, as do the services that take Slack's format but know no blocks.
  const std::string escaped =
      absl::StrReplaceAll(line, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"@", "@\u200B"}});
  return Json{{"text", escaped}, {"mrkdwn", false}, {"blocks", blocks}}.dump() + '\n';
}

}  // namespace dslaunch
