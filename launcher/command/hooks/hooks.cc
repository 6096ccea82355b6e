#include "launcher/command/hooks/hooks.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "launcher/base/event_loop.h"
#include "launcher/base/system.h"
#include "launcher/command/hooks/event_text.h"
#include "launcher/command/records/chronicle.h"
#include "launcher/command/records/chronicler.h"

namespace dslaunch {
namespace {

/// The shell enters the folder, and not we, as it may be on a mount that is dead.
constexpr const char* kRunInFolder = R"(cd -- "$1" && exec /bin/sh -c "$2")";

/// curl knows the machine's proxies and authorities. The URL is on no command line. A
/// redirection is an error, since most would turn the POST into a GET.
constexpr const char* kPost = R"(exec 3<&0
exec curl --config - --globoff --fail --silent --show-error --output /dev/null --retry 2 \
  --location --max-redirs 0 \
  --header 'Content-Type: application/json' --data-binary @/dev/fd/3 <<END
url = "$DSLAUNCH_WEBHOOK"
END
)";

}  // namespace

Hooks::Hooks(boost::asio::io_context& io, HookOptions options, std::filesystem::path directory)
    : options_(std::move(options)), directory_(std::move(directory)) {
  const auto add = [&](std::string_view kind, std::size_t count) {
    for (std::size_t number = 1; number <= count; ++number) {
      const std::string name = count == 1 ? std::string(kind) : fmt::format("{} {}", kind, number);
      queues_.emplace_back(io, name, options_.timeout, [this] { OnQueueIdle(); });
    }
  };
  add("--on-event", options_.commands.size());
  add("--webhook", options_.webhooks.size());
}

void Hooks::Tell(const v1::Happening& happening, const v1::Report& report) {
  const std::string event = NameEvent(happening.kind());
  const bool is_wanted = options_.events.empty() || std::ranges::count(options_.events, event) > 0;
  if (happening.kind() == v1::Happening::END) {
    for (HookQueue& queue : queues_) queue.Close();
  }
  if (queues_.empty() || !is_wanted) return;
  has_spoken_ = true;
  HookQueue::Call call{.event = event,
                       .script = kRunInFolder,
                       .environment = CurrentEnvironment(),
                       .input = FormatEventJson(happening, report)};
  call.environment["DSLAUNCH_EVENT"] = event;
  call.environment["DSLAUNCH_EVENT_TEXT"] = FormatEventLine(happening, report);
  call.environment["DSLAUNCH_JOB_ID"] = report.job_id();
  auto queue = queues_.begin();
  for (const std::string& command : options_.commands) {
    call.arguments = {directory_.native(), command};
    queue++->Add(call);
  }
  for (const HookOptions::Webhook& webhook : options_.webhooks) {
    HookQueue::Call post = call;
    post.script = kPost;
    post.arguments.clear();
    post.environment["DSLAUNCH_WEBHOOK"] =
        absl::StrReplaceAll(webhook.url, {{"\\", "\\\\"}, {"\"", "\\\""}});
    if (webhook.is_slack) post.input = FormatSlackMessage(happening, report);
    queue++->Add(std::move(post));
  }
}

void Hooks::WhenIdle(std::function<void()> done) {
  on_idle_ = std::move(done);
  OnQueueIdle();
}

void Hooks::Abandon() {
  if (!std::ranges::all_of(queues_, &HookQueue::IsIdle))
    spdlog::warn("not all hooks have finished");
  queues_.clear();
  OnQueueIdle();
}

void TellHooksOfEarlyFailure(const HookOptions& options, const v1::Report& report) {
  if (options.commands.empty() && options.webhooks.empty()) return;
  EventLoop loop;
  Chronicler chronicler(loop.Io(), {}, 0, /*is_successor=*/false, [] {});
  Hooks hooks(loop.Io(), options, ".");
  for (const v1::Happening& happening : HappeningsAtEnd(report)) {
    hooks.Tell(chronicler.Note(happening, report), report);
  }
  Post(loop.Io(), [&] { hooks.WhenIdle([&] { loop.Stop(); }); });
  loop.Run();
}

void Hooks::OnQueueIdle() {
  if (on_idle_ && std::ranges::all_of(queues_, &HookQueue::IsIdle)) std::exchange(on_idle_, {})();
}

}  // namespace dslaunch
