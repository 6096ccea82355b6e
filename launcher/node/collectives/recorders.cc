#include "launcher/node/collectives/recorders.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "launcher/base/fd.h"
#include "launcher/base/process_stat.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/node/collectives/rank_record.h"

namespace dslaunch {
namespace {

std::optional<std::string> UsersBufferSize(const Environment& environment) {
  const auto size = Lookup(environment, kBufferSizeVariable);
  return size ? size : Lookup(environment, kOldBufferSizeVariable);
}

std::span<RecorderSlot> MakeSlots(const std::filesystem::path& file, std::size_t count) {
  const std::size_t size = count * sizeof(RecorderSlot);
  const UniqueFd fd(::open(file.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  // On a full disk, a store into a hole would be SIGBUS.
  if (!fd || WriteAll(fd.Get(), std::string(size, '\0')) != 0) return {};
  void* slots = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd.Get(), 0);
  if (slots == MAP_FAILED) return {};
  return {static_cast<RecorderSlot*>(slots), count};
}

bool Covers(std::uint32_t answered, std::uint32_t question) {
  return static_cast<std::int32_t>(answered - question) >= 0;
}

bool CanAnswer(const RecorderSlot& slot) {
  const std::optional<ProcessStat> owner = ReadStat(slot.owner);
  return owner && owner->IsLive() && owner->state != 'T' && owner->state != 't';
}

bool IsMissing(const PlainData& dump) { return dump.Root().kind == Plain::Kind::kNone; }

}  // namespace

struct Recorders::Question {
  Rank rank = 0;
  RecorderSlot* slot = nullptr;  ///< Null unless our library was asked.
  std::uint32_t number = 0;
  bool is_glance = false;
  std::optional<Clock::time_point> answered_briefly_at;
  std::optional<NcclDumpFiles::Time> piped_at;
  RankDumps dumps;
};

Recorders::Recorders(std::filesystem::path file, const Environment& environment, Ranks ranks)
    : file_(std::move(file)), ranks_(ranks), nccl_files_(environment) {
  if (ParseNumber<int>(UsersBufferSize(environment).value_or("")) == 0) {
    nccl_files_ = NcclDumpFiles({});
  } else {
    slots_ = MakeSlots(file_, ranks_.count);
  }
}

Recorders::~Recorders() {
  if (slots_.empty()) return;
  std::error_code ignored;
  for (Rank rank = ranks_.first; rank < ranks_.first + ranks_.count; ++rank) {
    if (SlotOf(rank) == nullptr) continue;
    for (const char* ending :
         {kBriefDumps.gloo, kBriefDumps.nccl, kFullDumps.gloo, kFullDumps.nccl, kLiveGroups}) {
      std::filesystem::remove(StemOf(rank) + ending, ignored);
    }
  }
  std::filesystem::remove(file_, ignored);
  ::munmap(slots_.data(), slots_.size_bytes());
}

void Recorders::PrepareRank(Rank rank, Environment& variables) const {
  variables[kRecorderVariable] =
      slots_.empty() ? "" : fmt::format("{}:{}", rank - ranks_.first, file_.string());
}

std::uint64_t Recorders::CallCount() const {
  std::uint64_t count = 0;
  for (const RecorderSlot& slot : slots_) count += slot.calls;
  return count;
}

std::vector<Recorders::BackwardPasses> Recorders::ReadBackwardPasses() const {
  const auto time_of = [](std::int64_t ns) {
    return Clock::time_point(std::chrono::nanoseconds(ns));
  };
  std::vector<BackwardPasses> passes;
  for (const RecorderSlot& slot : slots_) {
    if (slot.first_backward_ns == 0) continue;
    passes.push_back(
        {.first = time_of(slot.first_backward_ns), .last = time_of(slot.last_backward_ns)});
  }
  return passes;
}

bool Recorders::MayHaveRecord(Rank rank) const {
  return SlotOf(rank) != nullptr || nccl_files_.AreNamed();
}

std::vector<v1::RankRecord> Recorders::ReadRunning(const std::vector<Rank>& ranks,
                                                   bool is_glance) const {
  constexpr Duration kPause{10};
  const Clock::time_point deadline = Clock::now() + kLongestWait;
  std::vector<Question> open;
  open.reserve(ranks.size());
  for (const Rank rank : ranks) open.push_back(Ask(rank, is_glance));
  std::vector<v1::RankRecord> records;
  while (!open.empty()) {
    std::this_thread::sleep_for(kPause);
    std::vector<Question> still_open;
    for (Question& question : open) {
      if (!IsSettled(question) && Clock::now() < deadline) {
        still_open.push_back(std::move(question));
      } else if (std::optional<v1::RankRecord> record = Read(question)) {
        records.push_back(std::move(*record));
      }
    }
    open = std::move(still_open);
  }
  std::ranges::sort(records, {}, &v1::RankRecord::rank);
  return records;
}

std::optional<v1::RankRecord> Recorders::ReadFailed(Rank rank,
                                                    std::span<const std::string> last_lines) const {
  RecorderSlot* slot = SlotOf(rank);
  Question question{.rank = rank,
                    .slot = slot != nullptr && slot->has_left_record ? slot : nullptr};
  question.dumps.has_failed = true;
  question.dumps.gloo_has_failed = TellOfAFailedGlooCollective(last_lines);
  return Read(question);
}

/// Null unless some process of the rank has made a group.
RecorderSlot* Recorders::SlotOf(Rank rank) const {
  RecorderSlot* slot = slots_.empty() ? nullptr : &slots_[rank - ranks_.first];
  return slot != nullptr && slot->owner != 0 ? slot : nullptr;
}

std::string Recorders::StemOf(Rank rank) const {
  return fmt::format("{}-{}", file_.string(), rank - ranks_.first);
}

/// NCCL's watchdog has all ranks dump, and aborts its own a minute later.
NcclDumpFiles::Time Recorders::OldestUsefulDump() const {
  return std::max(started_at_, NcclDumpFiles::Time::clock::now() - std::chrono::minutes(2));
}

Recorders::Question Recorders::Ask(Rank rank, bool is_glance) const {
  Question question{.rank = rank, .slot = SlotOf(rank), .is_glance = is_glance};
  if (question.slot != nullptr) {
    question.slot->is_glance = is_glance;
    question.number = ++question.slot->asked;
    ::syscall(SYS_futex, &question.slot->asked, FUTEX_WAKE, 1);
  } else if (const auto now = NcclDumpFiles::Time::clock::now(); nccl_files_.Ask(rank)) {
    question.piped_at = now;
  }
  return question;
}

bool Recorders::IsSettled(Question& question) const {
  constexpr Duration kWaitForGil = std::chrono::seconds(1);
  if (question.piped_at) {
    question.dumps.nccl = nccl_files_.Load(question.rank, *question.piped_at);
    return !IsMissing(question.dumps.nccl);
  }
  const RecorderSlot* slot = question.slot;
  if (slot == nullptr || slot->has_left_record || Covers(slot->answered_fully, question.number) ||
      !CanAnswer(*slot)) {
    return true;
  }
  if (!Covers(slot->answered_briefly, question.number)) return false;
  if (!question.answered_briefly_at) question.answered_briefly_at = Clock::now();
  return Clock::now() - *question.answered_briefly_at > kWaitForGil;
}

std::optional<v1::RankRecord> Recorders::Read(Question& question) const {
  RankDumps dumps = std::move(question.dumps);
  const auto load_what_is_missing = [&](const DumpEndings& endings) {
    if (IsMissing(dumps.gloo)) dumps.gloo = LoadDump(StemOf(question.rank) + endings.gloo);
    if (IsMissing(dumps.nccl)) dumps.nccl = LoadDump(StemOf(question.rank) + endings.nccl);
  };
  if (const RecorderSlot* slot = question.slot) {
    const bool is_final = slot->has_left_record;
    if (!is_final && Covers(slot->answered_fully, question.number)) {
      dumps.live_groups = LoadDump(StemOf(question.rank) + kLiveGroups);
      load_what_is_missing(kFullDumps);
    }
    if (is_final || Covers(slot->answered_briefly, question.number)) {
      load_what_is_missing(kBriefDumps);
    }
  }
  // A glance can end the job, and a file that nobody asked for may be another job's.
  if (IsMissing(dumps.nccl) && !question.is_glance) {
    dumps.nccl = nccl_files_.Load(question.rank, OldestUsefulDump());
  }
  return MakeRankRecord(question.rank, ranks_.world_size, dumps);
}

}  // namespace dslaunch
