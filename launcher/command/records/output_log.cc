#include "launcher/command/records/output_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/base/redaction.h"
#include "launcher/base/system_files.h"
#include "launcher/base/text.h"
#include "launcher/wire/frames/size_prefix.h"

namespace dslaunch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFilePrefix = "log.";
constexpr std::uint64_t kFilesPerEpoch = 1'000'000'000;

/// Far above any block of output, so a larger size is damage.
constexpr std::size_t kLongestEntry = std::size_t{64} << 20U;

std::optional<std::uint64_t> FirstFileAfter(const fs::path& folder, std::uint64_t number) {
  const std::vector<std::uint64_t> all = ListOutputLogs(folder);
  const auto next = std::ranges::upper_bound(all, number);
  return next == all.end() ? std::nullopt : std::optional(*next);
}

class OutputLogSink final : public Sink {
 public:
  OutputLogSink(fs::path folder, OutputLogLimits limits)
      : folder_(std::move(folder)), limits_(limits) {}

  Result Write(const std::string& target, std::string_view bytes) override {
    const std::uint64_t number = ParseNumber<std::uint64_t>(target).value_or(0);
    if (number != number_ || !file_) Open(number);
    const int error = file_ ? WriteAll(file_.Get(), bytes) : errno;
    if (error == 0) {
      size_ += static_cast<off_t>(bytes.size());
    } else if (file_ && ::ftruncate(file_.Get(), size_) != 0) {
      return {.taken = bytes.size(), .error = errno};  // Half an entry now hides the file's rest.
    }
    return {.taken = bytes.size(), .error = error};
  }

  void Sync() override {
    syncs_ = true;
    if (file_) ::fdatasync(file_.Get());
  }

 private:
  void Open(std::uint64_t number) {
    if (syncs_) Sync();
    if (number % kFilesPerEpoch > limits_.files)
      ::unlink(OutputLogFile(folder_, number - limits_.files + 1).c_str());
    number_ = number;
    size_ = 0;
    file_.Reset();
    file_.Reset(::open(OutputLogFile(folder_, number).c_str(),
                       O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  }

  fs::path folder_;
  OutputLogLimits limits_;
  std::uint64_t number_ = 0;
  UniqueFd file_;
  off_t size_ = 0;
  bool syncs_ = false;
};

}  // namespace

std::uint64_t FirstOutputLog(std::uint64_t epoch) { return ((epoch - 1) * kFilesPerEpoch) + 1; }

fs::path OutputLogFile(const fs::path& folder, std::uint64_t number) {
  return folder / fmt::format("{}{}", kFilePrefix, number);
}

std::vector<std::uint64_t> ListOutputLogs(const fs::path& folder) {
  std::vector<std::uint64_t> numbers;
  for (const fs::path& file : ListFolder(folder)) {
    const std::string name = file.filename();
    if (!name.starts_with(kFilePrefix)) continue;
    if (const auto number = ParseNumber<std::uint64_t>(name.substr(kFilePrefix.size()))) {
      numbers.push_back(*number);
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

void OutputLogWriter::PushTo(Push push) {
  const std::scoped_lock lock(mutex_);
  push_ = std::move(push);
}

void OutputLogWriter::BeginAttempt(Attempt attempt, std::uint32_t node_count,
                                   const std::vector<NodeRanks>& nodes) {
  const std::scoped_lock lock(mutex_);
  layout_.Clear();
  v1::LogEntry::Layout& layout = *layout_.mutable_layout();
  layout.set_attempt(attempt);
  layout.set_node_count(node_count);
  for (const NodeRanks& node : nodes) {
    v1::LogEntry::Layout::Node& added = *layout.add_nodes();
    added.set_host(node.host);
    added.set_first_rank(node.first_rank);
    added.set_count(node.count);
  }
  owes_layout_ = true;
}

void OutputLogWriter::Write(RankStream source, std::string_view bytes, WallTime time,
                            std::optional<std::uint64_t> offset) {
  const std::scoped_lock lock(mutex_);
  has_dropped_ |= !push_;
  if (!push_) return;
  v1::LogEntry entry;
  entry.mutable_printed()->set_rank(source.rank);
  entry.mutable_printed()->set_is_stderr(source.stream == Stream::kStderr);
  entry.mutable_printed()->set_text(bytes);
  if (offset) entry.mutable_printed()->set_offset(*offset);
  for (const auto& [begin, end] : FindRememberedSecrets(bytes)) {
    v1::LogEntry::Printed::Span& secret = *entry.mutable_printed()->add_secrets();
    secret.set_begin(static_cast<std::uint32_t>(begin));
    secret.set_end(static_cast<std::uint32_t>(end));
  }
  Add(entry, time);
}

void OutputLogWriter::Say(LogLevel level, std::string_view text, WallTime time) {
  const std::scoped_lock lock(mutex_);
  if (!push_) return;
  v1::LogEntry entry;
  entry.mutable_said()->set_level(static_cast<std::uint32_t>(level));
  entry.mutable_said()->set_text(text);
  Add(entry, time);
}

void OutputLogWriter::Add(v1::LogEntry& entry, WallTime time) {
  if (file_size_ >= limits_.file_bytes) {
    ++file_;
    file_size_ = 0;
    owes_layout_ = layout_.has_layout();
  }
  if (std::exchange(has_dropped_, false)) ++next_number_;
  if (std::exchange(owes_layout_, false)) Append(layout_);
  entry.set_unix_us(
      std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count());
  Append(entry);
}

void OutputLogWriter::Append(v1::LogEntry& entry) {
  entry.set_number(next_number_++);
  std::string frame = Framed(entry);
  file_size_ += frame.size();
  push_(std::move(frame), std::to_string(file_));
}

std::unique_ptr<Sink> MakeOutputLogSink(fs::path folder, OutputLogLimits limits) {
  return std::make_unique<OutputLogSink>(std::move(folder), limits);
}

OutputSieve::Verdict OutputSieve::Judge(const v1::LogEntry& entry) {
  // What a foreground job printed before anyone followed is explained once, up front.
  bool has_gap = next_number_ && entry.number() != next_number_ && entry.number() != 0;
  next_number_ = entry.number() + 1;
  if (has_gap) ends_.clear();
  if (entry.has_layout()) attempt_ = entry.layout().attempt();
  if (const v1::LogEntry::Printed& printed = entry.printed(); printed.has_offset()) {
    std::uint64_t& end =
        ends_.try_emplace({attempt_, printed.rank(), printed.is_stderr()}, printed.offset())
            .first->second;
    if (printed.offset() < end) return Verdict::kRepeat;
    has_gap = has_gap || printed.offset() > end;
    end = printed.offset() + printed.text().size();
  }
  return has_gap ? Verdict::kAfterGap : Verdict::kNext;
}

std::optional<v1::LogEntry> OutputLogReader::Next() {
  while (true) {
    if (auto entry = NextInFile()) return entry;
    const auto next = FirstFileAfter(folder_, file_number_);
    // Opening it again makes NFS look for news. And only now is it known to be complete.
    if (UniqueFd fresh{
            ::open(OutputLogFile(folder_, file_number_).c_str(), O_RDONLY | O_CLOEXEC)}) {
      file_ = std::move(fresh);
    }
    if (auto entry = NextInFile()) return entry;
    if (!next) return std::nullopt;
    file_number_ = *next;
    offset_ = 0;
    file_.Reset(::open(OutputLogFile(folder_, file_number_).c_str(), O_RDONLY | O_CLOEXEC));
  }
}

std::optional<v1::LogEntry> OutputLogReader::NextInFile() {
  const std::string prefix = file_ ? ReadAt(file_.Get(), offset_, kSizePrefix) : "";
  const std::size_t size = prefix.size() == kSizePrefix ? BodySize(prefix) : 0;
  if (size == 0 || size > kLongestEntry) return std::nullopt;
  const std::string body = ReadAt(file_.Get(), offset_ + kSizePrefix, size);
  v1::LogEntry entry;
  if (body.size() != size || !entry.ParseFromString(body)) return std::nullopt;
  offset_ += kSizePrefix + size;
  return entry;
}

}  // namespace dslaunch
