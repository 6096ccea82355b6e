#include "launcher/coordinator/output/log_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/coordinator/output/file_sink.h"
#include "launcher/coordinator/output/timestamp.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxFilteredLine = std::size_t{1} << 20;
constexpr std::size_t kMaxNameBytes = 200;

std::string_view NameOf(Stream stream) { return stream == Stream::kStdout ? "stdout" : "stderr"; }

/// A run id is the user's text, and must not lead out of the log folder.
std::string AsFileName(std::string name) {
  std::ranges::replace(name, '/', '_');
  return name.substr(0, kMaxNameBytes);
}

fs::path MakeLogFolder(const OutputOptions& options, const std::string& job_id,
                       const std::string& run_id) {
  if (!options.inherited_folder.empty()) return options.inherited_folder;
  const bool temporary = options.log_dir.empty();
  const fs::path root = temporary
                            ? fs::path(Lookup(CurrentEnvironment(), "TMPDIR").value_or("/tmp"))
                            : options.log_dir;
  std::error_code made;
  create_directories(root, made);
  int error = made.value();
  fs::path folder = root;
  if (options.layout == LogLayout::kDeepSpeed && !temporary) {
    if (error == 0 && ::access(root.c_str(), W_OK | X_OK) != 0) error = errno;
  } else {
    std::string name = options.layout == LogLayout::kTorchrun
                           ? AsFileName(run_id) + '_' + RandomHex(8)
                           : AsFileName(job_id);
    if (temporary) name.insert(0, "dslaunch-");
    folder = root / name;
    for (int copy = 2; error == 0 && ::mkdir(folder.c_str(), temporary ? 0700 : 0777) != 0;
         ++copy) {
      if (errno == EEXIST) {
        folder = root / fmt::format("{}-{}", name, copy);
      } else {
        error = errno;
      }
    }
  }
  if (error != 0 && error != ENOSPC && error != EDQUOT) {
    throw UsageError(fmt::format("cannot keep logs in {}: {}; name a folder that you can write to",
                                 root.string(), ErrnoText(error)));
  }
  return folder;
}

/// DeepSpeed's names differ only by the second, so a taken one moves us on to the next.
std::string ClaimDeepSpeedPrefix(const fs::path& folder, Rank first_rank) {
  for (WallTime time = std::chrono::system_clock::now();; time += std::chrono::seconds(1)) {
    std::string digits = LocalTimestamp(time);
    digits.erase(digits.find('.'));
    std::erase_if(digits, [](unsigned char c) { return std::isdigit(c) == 0; });
    std::string prefix = (folder / digits).string() + '_';
    const std::string path = fmt::format("{}rank{}.log", prefix, first_rank);
    const UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (fd || errno != EEXIST) return prefix;
  }
}

}  // namespace

bool LogFiles::AreWanted(const OutputOptions& options) {
  if (options.log_dir == "/dev/null") return false;
  return !options.log_dir.empty() || ChoosesStreams(options) || !options.stdout_filters.empty() ||
         !options.stderr_filters.empty();
}

LogFiles::LogFiles(OutputOptions options, const std::string& job_id, const std::string& run_id,
                   std::shared_ptr<const Doorbell> news)
    : options_(std::move(options)),
      folder_(MakeLogFolder(options_, job_id, run_id)),
      queue_(std::make_unique<FileSink>(options_.log_dir.empty() ? folder_ : fs::path()),
             std::move(news)) {}

void LogFiles::BeginAttempt(Roster roster) {
  Finish();
  roster_ = std::move(roster);
  inherited_bytes_.clear();
  const std::vector<Rank> ranks = roster_.Ranks();
  if (ranks.empty()) return;
  is_finished_ = false;
  switch (options_.layout) {
    case LogLayout::kNative:
      prefix_ = folder_ / fmt::format("attempt-{}/", roster_.CurrentAttempt());
      break;
    case LogLayout::kTorchrun:
      prefix_ = folder_ / fmt::format("attempt_{}/", roster_.CurrentAttempt() - 1);
      break;
    case LogLayout::kDeepSpeed:
      prefix_ = ClaimDeepSpeedPrefix(folder_, ranks.front());
      break;
  }
  // A rank that prints nothing still gets its files.
  for (const Stream stream : {Stream::kStdout, Stream::kStderr}) {
    for (const Rank rank : ranks) Write({.rank = rank, .stream = stream}, "");
    if (!Filters(stream).empty()) queue_.Push("", FilteredPath(stream));
  }
}

std::string LogFiles::PathOf(RankStream source) const {
  if (options_.layout == LogLayout::kDeepSpeed) {
    return fmt::format("{}rank{}.log", prefix_, source.rank);
  }
  if (options_.layout == LogLayout::kTorchrun) {
    // Local ranks would collide when several nodes' logs come to one folder.
    const Rank number = roster_.NodesHere() > 1 ? source.rank : roster_.LocalRank(source.rank);
    return fmt::format("{}{}/{}.log", prefix_, number, NameOf(source.stream));
  }
  return fmt::format("{}rank-{}.{}.log", prefix_, source.rank, NameOf(source.stream));
}

std::string LogFiles::FilteredPath(Stream stream) const {
  return fmt::format("{}filtered_{}.log", prefix_, NameOf(stream));
}

const std::vector<std::string>& LogFiles::Filters(Stream stream) const {
  return stream == Stream::kStdout ? options_.stdout_filters : options_.stderr_filters;
}

void LogFiles::Write(RankStream source, std::string_view bytes) {
  if (prefix_.empty()) return;
  if (roster_.IsLogged(options_, source)) queue_.Push(std::string(bytes), PathOf(source));
  if (Filters(source.stream).empty()) return;
  std::string& line = unfiltered_[source];
  while (!bytes.empty()) {
    line += TakeLine(bytes);
    const bool ends = line.ends_with('\n');
    if (ends) line.pop_back();
    if (ends || line.size() > kMaxFilteredLine) CopyIfMatching(source, std::exchange(line, {}));
  }
}

std::string_view LogFiles::Unwritten(RankStream source, std::string_view bytes,
                                     std::uint64_t offset) {
  if (options_.inherited_folder.empty() || options_.layout == LogLayout::kDeepSpeed) return bytes;
  const auto [inherited, is_first] = inherited_bytes_.try_emplace(source);
  if (struct stat file{}; is_first && ::stat(PathOf(source).c_str(), &file) == 0) {
    inherited->second = static_cast<std::uint64_t>(file.st_size);
  }
  const std::uint64_t written = inherited->second - std::min(inherited->second, offset);
  return bytes.substr(std::min<std::uint64_t>(written, bytes.size()));
}

void LogFiles::CopyIfMatching(RankStream source, std::string_view line) {
  const auto matches = [&](const std::string& filter) {
    return line.find(filter) != std::string_view::npos;
  };
  if (std::ranges::none_of(Filters(source.stream), matches)) return;
  queue_.Push(fmt::format("{} {}\n", roster_.Tag({&source.rank, 1}), line),
              FilteredPath(source.stream));
}

void LogFiles::Finish() {
  for (const auto& [source, line] : unfiltered_) {
    if (!line.empty()) CopyIfMatching(source, line);
  }
  unfiltered_.clear();
  if (!std::exchange(is_finished_, true)) queue_.Push("", FileSink::kFinalCheck);
}

void LogFiles::CheckForDeletion() {
  if (!is_finished_) queue_.Push("", FileSink::kCheck);
}

}  // namespace dslaunch
