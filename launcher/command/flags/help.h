#pragma once

#include <string>
#include <string_view>

#include "launcher/command/flags/flags.h"

// --help, and the parts of it that the man page shares.

namespace dslaunch {

[[nodiscard]] std::string HelpText(FlagScope scope);

/// Lines to be shown as they are.
inline constexpr std::string_view kHelpExamples =
    R"(  dslaunch --num_gpus 8 train.py --lr 3e-4   # 8 ranks on this machine
  dslaunch --hostfile hosts train.py         # every node, over ssh
  dslaunch --nnodes 2 --node-rank 0 --master-addr gpu-a \
      --nproc-per-node 8 train.py            # one of two, as in torchrun
)";

inline constexpr std::string_view kExitStatusHelp =
    "0 if every rank exited 0, else that of the rank that caused the failure (128 + N for signal "
    "N). 2 bad flags or hostfile, 124 timeout or hang, 125 launcher or node failure, 126 and 127 "
    "as in a shell.";

/// The paragraph that stands before the flags of a scope.
[[nodiscard]] std::string_view Introduction(FlagScope scope);

[[nodiscard]] std::string_view Title(FlagGroup group);

/// What the flag does, or why it does nothing.
[[nodiscard]] std::string Explanation(const Flag& flag);

}  // namespace dslaunch
