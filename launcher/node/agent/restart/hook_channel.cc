#include "launcher/node/agent/restart/hook_channel.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <utility>
#include <vector>

#include "launcher/base/errors.h"
#include "launcher/base/text.h"

namespace dslaunch {
namespace {

/// For writing too, so that it never ends.
UniqueFd MakeNewsPipe(const std::filesystem::path& folder) {
  create_directories(folder);
  const std::string path = folder / "news";
  UniqueFd pipe(::mkfifo(path.c_str(), 0600) == 0 ? ::open(path.c_str(), O_RDWR | O_CLOEXEC) : -1);
  if (!pipe) ThrowErrno("cannot make " + path);
  return pipe;
}

}  // namespace

HookChannel::HookChannel(boost::asio::io_context& io, std::filesystem::path folder,
                         std::int64_t launched_at_us, std::function<void(const News&)> on_news)
    : folder_(std::move(folder)),
      launched_at_us_(launched_at_us),
      on_news_(std::move(on_news)),
      pipe_(io, MakeNewsPipe(folder_)) {
  Listen();
}

std::string HookChannel::Wish(std::string_view role, std::uint32_t position, Terms terms) const {
  return fmt::format("{}:{}:{}{}:{}000:{}000:{}", role, position, terms.keeps_code ? "c" : "",
                     terms.has_standby ? "s" : "", launched_at_us_, terms.attempt_began_at_us,
                     folder_.string());
}

void HookChannel::CatchUp() {
  ReadBuffer buffer;
  unread_ += ReadSome(pipe_.Get(), buffer).value_or("");
  const std::string whole = unread_.substr(0, unread_.rfind('\0') + 1);
  unread_.erase(0, whole.size());
  for (const std::string_view news : absl::StrSplit(whole, '\0', absl::SkipEmpty())) {
    const std::vector<std::string_view> parts = absl::StrSplit(news, absl::MaxSplits(' ', 2));
    if (parts.size() < 3) continue;
    on_news_({.kind = parts[0],
              .position = ParseNumber<std::uint32_t>(parts[1]).value_or(0),
              .text = parts[2]});
  }
}

std::filesystem::path HookChannel::OpeningOf(std::uint32_t position) const {
  return folder_ / fmt::format("imports-{}", position);
}

void HookChannel::Listen() {
  pipe_.WhenReadable([this] {
    Listen();
    CatchUp();
  });
}

}  // namespace dslaunch
