#include "launcher/node/collectives/recorded_calls.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

namespace dslaunch {
namespace {

struct Call {
  std::span<const Plain* const> entries;  ///< Several, if collectives were coalesced.
  std::uint64_t number = 0;
  bool is_p2p = false;
  bool is_done = false;
  bool was_aborted = false;
};

std::pair<std::int64_t, std::int64_t> NumbersOf(const Plain& entry) {
  return {entry.Field("collective_seq_id").number, entry.Field("p2p_seq_id").number};
}

std::string_view NameOf(const Plain& entry) {
  const std::string_view title = ClippedText(entry.Field("profiling_name"));
  return title.substr(title.find(':') + 1);
}

bool IsRetired(const Plain* entry) { return entry->Field("retired").number != 0; }

bool IsDone(const Plain& entry, RecordedBackend backend) {
  // Gloo's state is "scheduled" for ever.
  return backend == RecordedBackend::kGloo ? IsRetired(&entry)
                                           : entry.Field("state").text == "completed";
}

/// A kernel also completes when it is aborted after its timeout, but is not retired then.
bool CompletedTooLate(const Plain& entry) {
  const auto milliseconds = [&](const char* key) { return entry.Field(key).number / 1'000'000; };
  return !IsRetired(&entry) && entry.Field("state").text == "completed" &&
         milliseconds("time_discovered_completed_ns") - milliseconds("time_created_ns") >=
             entry.Field("timeout_ms").number;
}

/// NCCL notes coalesced operations without a state, and then, under the same numbers, an entry that
/// has nothing else.
bool ClosesABatch(const Plain& entry) {
  return NameOf(entry).ends_with("coalesced") && entry.Field("input_sizes").items.empty();
}

std::vector<Call> ListCalls(std::span<const Plain* const> entries, RecordedBackend backend,
                            const Ending& ending) {
  // Under TORCH_NCCL_BLOCKING_WAIT nothing is ever retired, and all is discovered by the dump.
  const bool may_be_aborted =
      ending.has_failed && (entries.size() == 1 || std::ranges::any_of(entries, IsRetired));
  std::vector<Call> calls;
  while (!entries.empty()) {
    const auto numbers = NumbersOf(*entries.front());
    std::size_t count = 1;
    while (count < entries.size() && NumbersOf(*entries[count]) == numbers) ++count;
    std::span<const Plain* const> batch = entries.first(count);
    entries = entries.subspan(count);

    const bool was_aborted = may_be_aborted && CompletedTooLate(*batch.back());
    const bool is_done =
        IsDone(*batch.back(), backend) && !was_aborted && batch.back() != ending.failed_entry;
    // If the rest has left the buffer, this does not even tell sends from collectives.
    if (ClosesABatch(*batch.back())) batch = batch.first(count - 1);
    if (batch.empty()) continue;
    if (batch.front()->Field("is_p2p").number == 0) {
      calls.push_back(
          {batch, static_cast<std::uint64_t>(numbers.first), false, is_done, was_aborted});
      continue;
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      calls.push_back(
          {batch.subspan(i, 1), static_cast<std::uint64_t>(numbers.second), true, is_done});
    }
  }
  return calls;
}

/// NCCL runs a group's collectives in order, and never updates those captured into a CUDA graph.
void FinishThoseBeforeTheLastDone(std::vector<Call>& calls) {
  bool has_later_done = false;
  for (Call& call : std::views::reverse(calls)) {
    if (call.is_p2p) continue;
    has_later_done = has_later_done || call.is_done;
    call.is_done = has_later_done && !call.was_aborted;
  }
}

std::string DescribeInputs(const Call& call) {
  constexpr std::size_t kMostTensors = 16;
  constexpr std::size_t kMostDimensions = 64;
  std::vector<std::string> tensors;
  std::size_t count = 0;
  for (const Plain* entry : call.entries) {
    const std::vector<const Plain*>& shapes = entry->Field("input_sizes").items;
    count += shapes.size();
    for (std::size_t i = 0; i < shapes.size() && tensors.size() < kMostTensors; ++i) {
      std::vector<std::int64_t> sizes;
      for (const Plain* size : shapes[i]->items | std::views::take(kMostDimensions)) {
        sizes.push_back(size->number);
      }
      tensors.push_back(fmt::format("{}[{}]", ClippedText(entry->Field("input_dtypes").Item(i)),
                                    fmt::join(sizes, ",")));
    }
  }
  if (count > tensors.size()) tensors.push_back(fmt::format("... ({} in all)", count));
  return fmt::format("{}", fmt::join(tensors, ", "));
}

v1::Collective Describe(const Call& call) {
  v1::Collective collective;
  collective.set_number(call.number);
  collective.set_name(NameOf(*call.entries.front()));
  collective.set_inputs(DescribeInputs(call));
  collective.set_is_p2p(call.is_p2p);
  collective.set_is_done(call.is_done);
  collective.set_turn(static_cast<std::uint64_t>(call.entries.front()->Field("record_id").number));
  for (const Plain* noted :
       call.entries.front()->Field("frames").items | std::views::take(kMostCallFrames)) {
    v1::StackFrame& frame = *collective.add_frames();
    frame.set_function(ClippedText(noted->Field("name")));
    frame.set_file(ClippedText(noted->Field("filename")));
    frame.set_line(static_cast<std::uint32_t>(noted->Field("line").number));
  }
  return collective;
}

}  // namespace

std::string_view ClippedText(const Plain& value) {
  constexpr std::size_t kLongestText = 1024;
  return std::string_view(value.text).substr(0, kLongestText);
}

void AddCalls(std::span<const Plain* const> entries, RecordedBackend backend, const Ending& ending,
              v1::GroupRecord& group) {
  if (entries.empty()) return;
  // A send or receive carries the number of the collective before it.
  group.set_last_called(static_cast<std::uint64_t>(NumbersOf(*entries.back()).first));
  std::vector<Call> calls = ListCalls(entries, backend, ending);
  if (backend == RecordedBackend::kNccl) FinishThoseBeforeTheLastDone(calls);
  auto done_left = static_cast<std::size_t>(std::ranges::count_if(calls, &Call::is_done));
  std::size_t open_so_far = 0;
  constexpr std::size_t kMostTransfers = 256;
  std::set<std::string_view> transfers;
  for (const Call& call : calls) {
    const std::size_t place = call.is_done ? done_left-- : ++open_so_far;
    // Without one of each open send and receive, its peer would seem to wait in vain.
    const bool is_new_transfer = call.is_p2p && !call.is_done &&
                                 transfers.size() < kMostTransfers &&
                                 transfers.insert(NameOf(*call.entries.front())).second;
    if (place <= kMostCallsOfAKind || is_new_transfer) *group.add_calls() = Describe(call);
  }
}

}  // namespace dslaunch
