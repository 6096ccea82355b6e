#pragma once

#include <atomic>
#include <cstdint>

namespace dslaunch {

/// How many calls PyTorch's Flight Recorder keeps.
inline constexpr const char* kBufferSizeVariable = "TORCH_FR_BUFFER_SIZE";
inline constexpr const char* kOldBufferSizeVariable = "TORCH_NCCL_TRACE_BUFFER_SIZE";

/// Names a rank's slot, as INDEX:FILE. Empty if it has none.
inline constexpr const char* kRecorderVariable = "DSLAUNCH_RECORDER";

/// Memory that a rank shares with its agent, by which the agent asks for dumps of PyTorch's Flight
/// Recorder. They are written to FILE-INDEX plus one of the endings below. All zeros is its first
/// state.
struct alignas(64) RecorderSlot {
  /// The first of the rank's processes to make a process group, until it is dead.
  std::atomic<std::int32_t> owner;
  std::atomic<std::uint32_t> calls;  ///< Of collectives. It wraps round.
  /// Each question adds one, and wakes it as a futex. The next two follow it.
  std::atomic<std::uint32_t> asked;
  std::atomic<std::uint32_t> answered_briefly;
  std::atomic<std::uint32_t> answered_fully;  ///< Never, while the GIL is not to be had.
  std::atomic<bool> is_glance;                ///< The question must not put the job at any risk.
  std::atomic<bool> has_left_record;          ///< The owner is failing: its brief answer is final.
  /// The latest collective of the first backward pass that had one, and of any; on the steady
  /// clock.
  std::atomic<std::int64_t> first_backward_ns;
  std::atomic<std::int64_t> last_backward_ns;
};

/// PyTorch has one recorder for NCCL, and one for Gloo.
struct DumpEndings {
  const char* gloo;
  const char* nccl;
};
inline constexpr DumpEndings kBriefDumps = {".gloo.json", ".nccl.json"};
inline constexpr DumpEndings kFullDumps = {".gloo.pickle", ".nccl.pickle"};  ///< With frames.
/// Part of a full answer: a JSON list of the groups that torch.distributed has now.
inline constexpr const char* kLiveGroups = ".groups.json";

}  // namespace dslaunch
