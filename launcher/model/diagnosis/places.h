#pragma once

#include <string>
#include <string_view>

#include "dslaunch/v1/survey.pb.h"

// What a stack says about where its rank is.
namespace dslaunch {

using FrameList = google::protobuf::RepeatedPtrField<v1::StackFrame>;

/// Inside a call of a communication library.
[[nodiscard]] bool IsInCollective(const v1::RankStack& stack);

/// That, or where a rank waits for a collective that runs on another thread or on a GPU.
[[nodiscard]] bool WaitsForPeers(const v1::RankStack& stack);

/// Inside destroy_process_group().
[[nodiscard]] bool IsLeaving(const v1::RankStack& stack);

/// Inside something that is known to take long, such as an evaluation or a checkpoint.
[[nodiscard]] bool IsInLongTask(const v1::RankStack& stack);

/// The index of the innermost frame that is likely to be the user's, or else 0.
[[nodiscard]] int FindUsersFrame(const FrameList& frames);

/// "sleeping", "stopped" and so on: it follows "is".
[[nodiscard]] std::string_view NameState(v1::RankStack::State state);

/// "train (/src/train.py:12)" or "poll (libc.so.6)".
[[nodiscard]] std::string NameFrame(const v1::StackFrame& frame);

}  // namespace dslaunch
