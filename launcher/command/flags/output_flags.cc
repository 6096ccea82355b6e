#include "launcher/command/flags/output_flags.h"

#include <unistd.h>

#include <algorithm>

#include "launcher/base/text.h"
#include "launcher/command/flags/user_file.h"

namespace dslaunch {
namespace {

StreamChoice ParseStreams(const Setting& setting) {
  constexpr unsigned kBoth = 3;
  if (const auto all = ParseNumber<unsigned>(Trim(setting.text)); all && *all <= kBoth) {
    return {.all_ranks = *all};
  }
  StreamChoice choice;
  for (const std::string& piece : SplitList(setting.text)) {
    const std::vector<std::string> pair = SplitList(piece, ':');
    const auto rank = ParseNumber<std::uint32_t>(pair.front());
    const auto streams = ParseNumber<unsigned>(pair.back());
    if (pair.size() != 2 || !rank || !streams || *streams > kBoth) {
      Reject(setting, "0, 1 (stdout), 2 (stderr), 3 (both), or those by local rank as in 0:1,1:3");
    }
    choice.by_local_rank[*rank] = *streams;
  }
  return choice;
}

/// Separated by commas; two in a row are a comma in the text.
std::vector<std::string> ParseFilters(std::string_view text) {
  std::vector<std::string> filters(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == ",,") {
      filters.back() += text[i++];
    } else if (text[i] == ',') {
      filters.emplace_back();
    } else {
      filters.back() += text[i];
    }
  }
  std::erase(filters, "");
  return filters;
}

std::vector<std::uint32_t> ParseLocalRanks(const Setting& setting) {
  auto ranges = ParseRankRanges(setting);
  std::ranges::sort(ranges);
  std::vector<std::uint32_t> ranks;
  for (const auto& [first, last] : ranges) {
    const Rank start = ranks.empty() ? first : std::max(first, ranks.back() + 1);
    for (Rank rank = start; rank <= last; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

void ReadConsoleFlags(Arguments& arguments, OutputOptions& options) {
  if (const auto ranks = arguments.Take("show-ranks"); ranks && LowerCase(ranks->text) != "all") {
    options.shown_ranks = ParseRankRanges(*ranks);
  }
  if (const auto ranks = arguments.Take("local-ranks-filter")) {
    options.shown_local_ranks = ParseLocalRanks(*ranks);
  }
  options.tag = !arguments.Take("no-tag");
  options.dedup = arguments.Take("dedup").has_value();
  options.timestamps = arguments.Take("timestamps").has_value();
  if (const auto format = arguments.Take("log-format")) {
    options.json = ParseChoice<bool>(*format, {{"text", false}, {"json", true}});
  }
  if (arguments.Take("quiet")) {
    options.level = LogLevel::kError;
  } else if (const auto level = arguments.Take("log-level")) {
    options.level = ParseChoice<LogLevel>(*level, {{"debug", LogLevel::kDebug},
                                                   {"info", LogLevel::kInfo},
                                                   {"warning", LogLevel::kWarning},
                                                   {"error", LogLevel::kError},
                                                   {"critical", LogLevel::kError}});
  }
}

void ReadFileFlags(Arguments& arguments, OutputOptions& options) {
  if (const auto streams = arguments.Take("redirects")) options.redirects = ParseStreams(*streams);
  if (const auto streams = arguments.Take("tee")) options.tee = ParseStreams(*streams);
  if (const auto filters = arguments.Take("duplicate-stdout-filters")) {
    options.stdout_filters = ParseFilters(filters->text);
  }
  if (const auto filters = arguments.Take("duplicate-stderr-filters")) {
    options.stderr_filters = ParseFilters(filters->text);
  }

  if (const auto folder = arguments.Take("enable-each-rank-log")) {
    arguments.IgnoreDefaults({"log-dir"}, folder->source + " names the folder");
    if (const auto other = arguments.Take("log-dir")) {
      RejectTogether(*folder, *other, "both name the folder for log files, so keep one");
    }
    options.log_dir = folder->text;
    options.layout = LogLayout::kDeepSpeed;
    return;
  }
  if (arguments.Peer() == Owner::kTorchrun) options.layout = LogLayout::kTorchrun;
  if (const auto folder = arguments.Take("log-dir")) options.log_dir = folder->text;
}

/// Whether this is an input of the job, as when the flag's value was forgotten: `--report
/// train.py`.
bool IsInput(const std::filesystem::path& file, const Arguments& arguments) {
  if (!IsFile(file)) return false;
  std::error_code ignored;
  const auto hostfile = arguments.Peek("hostfile");
  const std::vector<std::string>& words = arguments.Operands();
  if (hostfile && equivalent(file, hostfile->text, ignored)) return true;
  if (!words.empty() && equivalent(file, words.front(), ignored)) return true;
  // Some file systems mark every file executable.
  if (file.extension() == ".json" || file.extension() == ".xml") return false;
  return file.extension() == ".py" || file.extension() == ".sh" || access(file.c_str(), X_OK) == 0;
}

std::filesystem::path TakeReportFile(Arguments& arguments, std::string_view flag) {
  const auto file = arguments.Take(flag);
  if (!file) return {};
  if (IsInput(file->text, arguments)) {
    Reject(*file, "a file that may be replaced, not a program or the hostfile");
  }
  return file->text;
}

}  // namespace

OutputOptions ReadReportFlags(Arguments& arguments) {
  OutputOptions options;
  options.report_file = TakeReportFile(arguments, "report");
  options.junit_file = TakeReportFile(arguments, "junit");
  return options;
}

OutputOptions ReadOutputFlags(Arguments& arguments) {
  OutputOptions options = ReadReportFlags(arguments);
  if (!options.report_file.empty() &&
      options.report_file.lexically_normal() == options.junit_file.lexically_normal()) {
    Reject({"--junit", options.junit_file}, "another file than --report");
  }
  ReadConsoleFlags(arguments, options);
  ReadFileFlags(arguments, options);
  return options;
}

}  // namespace dslaunch
