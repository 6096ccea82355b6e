#pragma once

#include <chrono>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/coordinator/output/console.h"

namespace dslaunch {

inline void ShowOutput(Console& console, const v1::Output& output) {
  for (const v1::Output::Block& block : output.blocks()) {
    console.Write(
        block.rank(), block.is_stderr() ? Stream::kStderr : Stream::kStdout, block.data(),
        std::chrono::system_clock::time_point(std::chrono::microseconds(block.unix_us())));
  }
}

inline void DescribeTerminal(const Console& console, v1::Assignment& assignment) {
  assignment.set_output_is_terminal(console.IsTerminal());
  assignment.set_terminal_columns(console.ColumnsBesideTag());
}

/// For the node that the assignment is for, once DescribeTerminal has been called.
inline void ListHiddenRanks(const Console& console, std::uint32_t rank_count,
                            v1::Assignment& assignment) {
  assignment.clear_hidden_ranks();
  if (!assignment.output_is_terminal()) return;
  for (Rank rank = assignment.first_rank(); rank < assignment.first_rank() + rank_count; ++rank) {
    if (!console.Shows(rank, Stream::kStdout)) assignment.add_hidden_ranks(rank);
  }
}

}  // namespace dslaunch
