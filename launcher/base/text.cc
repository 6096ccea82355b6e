#include "launcher/base/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>

namespace dslaunch {
namespace {

struct NamedSignal {
  int number;
  std::string_view name;
};

// glibc has sigabbrev_np only from 2.32.
constexpr auto kSignals = std::to_array<NamedSignal>({
    {SIGHUP, "HUP"},   {SIGINT, "INT"},       {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},
    {SIGTRAP, "TRAP"}, {SIGABRT, "ABRT"},     {SIGBUS, "BUS"},   {SIGFPE, "FPE"},
    {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},     {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"},
    {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"},     {SIGTERM, "TERM"}, {SIGCHLD, "CHLD"},
    {SIGCONT, "CONT"}, {SIGSTOP, "STOP"},     {SIGTSTP, "TSTP"}, {SIGTTIN, "TTIN"},
    {SIGTTOU, "TTOU"}, {SIGURG, "URG"},       {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"},
    {SIGPROF, "PROF"}, {SIGVTALRM, "VTALRM"}, {SIGIO, "IO"},     {SIGWINCH, "WINCH"},
    {SIGPWR, "PWR"},   {SIGSYS, "SYS"},
});

}  // namespace

std::string_view Trim(std::string_view text) { return absl::StripAsciiWhitespace(text); }

bool HasLowerCase(std::string_view text) { return std::ranges::any_of(text, absl::ascii_islower); }

std::string Count(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string FormatRanks(std::span<const Rank> ranks) {
  std::string text;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
    first = last + 1;
  }
  return text;
}

std::string ListRanks(std::span<const Rank> ranks) {
  constexpr std::size_t kLongestList = 200;
  const std::string list = FormatRanks(ranks);
  return list.size() > kLongestList ? list.substr(0, list.rfind(',', kLongestList)) + ",..." : list;
}

std::string NameRanks(std::span<const Rank> ranks) {
  std::string list = ListRanks(ranks);
  if (list.ends_with("...")) list += fmt::format(" ({} in all)", ranks.size());
  return (ranks.size() == 1 ? "rank " : "ranks ") + list;
}

std::string FormatDuration(Duration duration) {
  const auto ms = duration.count();
  const auto seconds = ms / 1000;
  if (seconds < 1) return fmt::format("{} ms", ms);
  if (seconds < 60) return fmt::format("{:g} s", static_cast<double>(ms - (ms % 100)) / 1000);
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  return fmt::format("{} h {} min", seconds / 3600, seconds / 60 % 60);
}

std::string FormatBytes(std::uint64_t bytes) {
  if (bytes >= 1U << 30U) {
    return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / (1U << 30U));
  }
  return bytes >= 1U << 20U ? fmt::format("{} MiB", bytes >> 20U)
                            : fmt::format("{} KiB", bytes >> 10U);
}

std::string SignalName(int signal) {
  const auto* known = std::ranges::find(kSignals, signal, &NamedSignal::number);
  return known == kSignals.end() ? fmt::format("signal {}", signal)
                                 : fmt::format("SIG{}", known->name);
}

std::string DescribeWaitStatus(int status) {
  return WIFSIGNALED(status) ? "was killed by " + SignalName(WTERMSIG(status))
                             : fmt::format("exited with code {}", WEXITSTATUS(status));
}

std::optional<int> ParseSignal(std::string_view name) {
  std::string upper = absl::AsciiStrToUpper(name);
  if (upper.starts_with("SIG")) upper.erase(0, 3);
  const auto* known = std::ranges::find(kSignals, upper, &NamedSignal::name);
  if (known == kSignals.end()) return std::nullopt;
  return known->number;
}

std::string ShellQuote(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=:,./@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  return "'" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'";
}

std::string ShellJoin(std::span<const std::string> words) {
  return absl::StrJoin(
      words, " ", [](std::string* line, const std::string& word) { *line += ShellQuote(word); });
}

}  // namespace dslaunch
