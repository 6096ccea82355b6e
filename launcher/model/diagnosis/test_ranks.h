#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/model/diagnosis/evidence.h"

namespace dslaunch {

/// Describes the ranks of a job for a test, one after another.
class TestRanks {
 public:
  explicit TestRanks(std::uint32_t world_size) { evidence.world_size = world_size; }

  /// The rank is blocked in `function`, at that line of train.py.
  v1::RankStack& Put(Rank rank, const std::string& function, std::uint32_t line) {
    v1::RankStack& stack = evidence.stacks.emplace_back();
    stack.set_rank(rank);
    stack.set_state(v1::RankStack::BLOCKED);
    Fill(*stack.add_frames(), function, "/src/train.py", line);
    return stack;
  }

  /// The rank's last collective in the group, whose `members` are none for the whole job.
  v1::GroupRecord& Reach(Rank rank, std::uint64_t number, const std::string& name = "0",
                         const std::vector<Rank>& members = {}) {
    auto record = std::ranges::find(evidence.records, rank, &v1::RankRecord::rank);
    if (record == evidence.records.end()) record = evidence.records.emplace(record);
    record->set_rank(rank);
    v1::GroupRecord& group = *record->add_groups();
    group.set_name(name);
    group.set_is_whole_job(members.empty());
    group.mutable_ranks()->Assign(members.begin(), members.end());
    group.set_last_called(number);
    return group;
  }

  /// The rank waits in that collective, which it has called at line 88.
  v1::Collective& Wait(Rank rank, std::uint64_t number, const std::string& group = "0",
                       const std::vector<Rank>& members = {}) {
    Fill(*Put(rank, "", 0).mutable_frames(0), "all_reduce",
         "/site-packages/torch/distributed/distributed_c10d.py", 7);
    v1::Collective& call = *Reach(rank, number, group, members).add_calls();
    call.set_number(number);
    call.set_name("all_reduce");
    call.set_inputs("Float[4,8]");
    Fill(*call.add_frames(), "step", "/src/train.py", 88);
    return call;
  }

  Evidence evidence;

 private:
  static void Fill(v1::StackFrame& frame, const std::string& function, const std::string& file,
                   std::uint32_t line) {
    frame.set_function(function);
    frame.set_file(file);
    frame.set_line(line);
  }
};

}  // namespace dslaunch
