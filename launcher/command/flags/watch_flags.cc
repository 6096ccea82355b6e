#include "launcher/command/flags/watch_flags.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "dslaunch/v1/chronicle.pb.h"
#include "launcher/base/errors.h"
#include "launcher/base/redaction.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/model/progress/progress_pattern.h"

namespace dslaunch {
namespace {

std::string ParseJobName(const Setting& setting) {
  constexpr std::size_t kLongestName = 100;
  const std::string& name = setting.text;
  if (name.size() > kLongestName || std::ranges::any_of(name, absl::ascii_iscntrl) ||
      name.starts_with('-') || Trim(name) != name) {
    Reject(setting, "at most 100 bytes of plain text that start with no - or blank");
  }
  if (name == "last" || RE2::FullMatch(name, R"(\d{8}-\d{6}-[0-9a-f]{6})")) {
    Reject(setting, "something other than `last` or an id, which already name jobs");
  }
  return name;
}

/// Its path is a password, so no message quotes it.
HookOptions::Webhook ParseWebhook(const Setting& setting) {
  const std::string url(Trim(setting.text));
  std::string host;
  if (!RE2::FullMatch(url, R"((?i)https?://(?:[^/@\s]*@)?([^/?#@\s]+)[^\s\x00-\x1f]*)", &host)) {
    throw UsageError(
        fmt::format("{} must be a URL that starts with https:// or http://, and has no blanks",
                    setting.source));
  }
  RememberSecret("webhook", url);
  return {.url = url, .is_slack = LowerCase(host) == "hooks.slack.com"};
}

void ReadWebhooks(Arguments& arguments, const Environment& environment, HookOptions& hooks) {
  std::vector<Setting> urls = arguments.TakeAll("webhook");
  const std::string variable = "DSLAUNCH_WEBHOOK";
  if (const auto url = Lookup(environment, variable); url && urls.empty()) {
    urls.push_back({variable, *url});
  }
  if (urls.empty()) return;
  const auto format = arguments.Take("webhook-format");
  for (const Setting& url : urls) {
    HookOptions::Webhook& webhook = hooks.webhooks.emplace_back(ParseWebhook(url));
    if (format) webhook.is_slack = ParseChoice<bool>(*format, {{"json", false}, {"slack", true}});
  }
  if (!FindOnPath("curl", Lookup(environment, "PATH").value_or(""))) {
    throw UsageError(fmt::format(
        "{} needs curl on PATH; install it, or post from a command of your own with --on-event",
        urls.front().source));
  }
}

void ReadHooks(Arguments& arguments, const Environment& environment, HookOptions& hooks) {
  for (const Setting& command : arguments.TakeAll("on-event"))
    hooks.commands.push_back(command.text);
  ReadWebhooks(arguments, environment, hooks);
  if (hooks.commands.empty() && hooks.webhooks.empty()) return;
  if (const auto time = arguments.Take("hook-timeout"))
    hooks.timeout = ParsePositiveDuration(*time);
  const auto events = arguments.Take("events");
  if (!events) return;
  for (const std::string& name : SplitList(events->text)) {
    v1::Happening::Kind kind{};
    if (!v1::Happening::Kind_Parse(absl::AsciiStrToUpper(name), &kind) ||
        kind == v1::Happening::KIND_UNSPECIFIED) {
      Reject({events->source, name},
             "some of start, stall, failure, restart, end, diverged, slowed");
    }
    hooks.events.push_back(LowerCase(name));
  }
}

MetricsAddress ParseMetricsAddress(const Setting& setting) {
  if (const auto port = ParseNumber<std::uint16_t>(Trim(setting.text))) {
    return {.host = "127.0.0.1", .port = *port};
  }
  if (setting.text.find(':') != std::string::npos && !setting.text.starts_with(':')) {
    const Endpoint endpoint = ParseEndpoint(setting);
    if (endpoint.port) return {.host = endpoint.host, .port = *endpoint.port};
  }
  Reject(setting, "a port such as 9400, or an address and a port such as 0.0.0.0:9400");
}

}  // namespace

void ReadNameAndHooks(Arguments& arguments, const Environment& environment, JobDescription& job) {
  if (const auto name = arguments.Take("name")) job.name = ParseJobName(*name);
  ReadHooks(arguments, environment, job.hooks);
}

void ReadWatchFlags(Arguments& arguments, const Environment& environment, JobDescription& job) {
  ReadNameAndHooks(arguments, environment, job);
  for (const Setting& pattern : arguments.TakeAll("progress-pattern")) {
    static_cast<void>(ProgressPattern(pattern.text));  // It refuses a bad one.
    job.progress_patterns.push_back(pattern.text);
  }
  if (const auto address = arguments.Take("metrics")) job.metrics = ParseMetricsAddress(*address);
}

}  // namespace dslaunch
