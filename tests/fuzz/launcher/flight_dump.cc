// The input is a Flight Recorder's dump: JSON if it starts with a brace, or else a pickle.

#include <algorithm>

#include "launcher/node/collectives/pickle.h"
#include "launcher/node/collectives/rank_record.h"
#include "launcher/node/collectives/recorded_calls.h"
#include "tests/fuzz/target.h"

namespace dslaunch::fuzz {
namespace {

void FuzzFlightDump(std::string_view input) {
  constexpr std::uint32_t kWorldSize = 2;
  const auto read = input.starts_with('{') ? ReadJsonDump : ReadPickle;
  RankDumps dumps;
  try {
    dumps = {.gloo = read(input), .nccl = read(input)};
  } catch (const UnreadableDump&) {
    return;
  }
  const std::optional<v1::RankRecord> record = MakeRankRecord(0, kWorldSize, dumps);
  if (!record) return;
  for (const v1::GroupRecord& group : record->groups()) {
    Require(std::ranges::is_sorted(group.ranks()) &&
                std::ranges::all_of(group.ranks(), [](Rank rank) { return rank < kWorldSize; }),
            "a group's ranks are the job's, in order");
    Require(group.calls().size() <= static_cast<int>(2 * kMostCallsOfAKind),
            "a group has few calls");
  }
}

const bool kFlightDump = Register("flight_dump", FuzzFlightDump);

}  // namespace
}  // namespace dslaunch::fuzz
