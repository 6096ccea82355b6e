#include "launcher/model/diagnosis/places.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

namespace dslaunch {
namespace {

constexpr auto kCollectiveFiles = std::to_array<std::string_view>(
    {"torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py",
     "torch/distributed/utils.py", "torch/distributed/_functional_collectives.py",
     "torch/nn/parallel/distributed.py", "deepspeed/comm/", "horovod/"});
constexpr auto kCollectiveFunctions = std::to_array<std::string_view>(
    {"c10d::", "gloo::", "nccl", "MPI_", "PMPI_", "dslaunch_barrier", "dslaunch_broadcast",
     "dslaunch_get", "dslaunch_wait", "dslaunch::client::ConnectionPool::Call",
     "dslaunch::worker::Group::", "dslaunch::worker::SharedMemorySum::"});
/// Where a rank waits for a collective that runs on another thread or on a GPU.
constexpr auto kIndirectFiles =
    std::to_array<std::string_view>({"torch/autograd/graph.py", "torch/autograd/__init__.py",
                                     "torch/cuda/__init__.py", "torch/cuda/streams.py"});
constexpr auto kIndirectFunctions = std::to_array<std::string_view>(
    {"cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize"});

/// How a word in a function's name may begin, and what a file's path may hold.
constexpr auto kLongTaskWords = std::to_array<std::string_view>(
    {"eval", "valid", "test", "predict", "infer", "generat", "save", "saving", "checkpoint", "ckpt",
     "export", "upload", "download", "compile", "finish"});
constexpr auto kLongTaskFiles = std::to_array<std::string_view>(
    {"torch/serialization.py", "torch/distributed/checkpoint/", "torch/_inductor/",
     "torch/_dynamo/convert_frame.py", "torch/utils/cpp_extension.py"});

bool Shows(const v1::RankStack& stack, std::span<const std::string_view> files,
           std::span<const std::string_view> functions) {
  if (stack.frames().empty()) return false;
  // Python's outer frames say nothing: the user's own forward() is called from torch's files.
  const std::string& innermost = stack.frames(0).file();
  const auto holds = [&](std::string_view file) {
    return innermost.find(file) != std::string::npos;
  };
  return std::ranges::any_of(files, holds) ||
         std::ranges::any_of(stack.frames(), [&](const v1::StackFrame& frame) {
           return !frame.file().ends_with(".py") &&
                  std::ranges::any_of(functions, [&](std::string_view prefix) {
                    return frame.function().starts_with(prefix);
                  });
         });
}

}  // namespace

bool IsInCollective(const v1::RankStack& stack) {
  return Shows(stack, kCollectiveFiles, kCollectiveFunctions);
}

// Waiting for a GPU keeps a core busy, so a running rank may be waiting too.
bool WaitsForPeers(const v1::RankStack& stack) {
  if (IsInCollective(stack)) return true;
  return stack.state() != v1::RankStack::SLEEPING &&
         Shows(stack, kIndirectFiles, kIndirectFunctions);
}

bool IsLeaving(const v1::RankStack& stack) {
  return std::ranges::any_of(stack.frames(), [](const v1::StackFrame& frame) {
    return frame.function() == "destroy_process_group";
  });
}

bool IsInLongTask(const v1::RankStack& stack) {
  return std::ranges::any_of(stack.frames(), [](const v1::StackFrame& frame) {
    // The native frames of Python and PyTorch are full of "Eval" and "evaluate_function".
    const bool is_library = frame.file().find(".so") != std::string::npos;
    const std::string function = is_library ? "" : absl::AsciiStrToLower(frame.function());
    for (const std::string_view word : absl::StrSplit(function, absl::ByAnyChar("_:"))) {
      const auto begins = [&](std::string_view start) { return word.starts_with(start); };
      if (std::ranges::any_of(kLongTaskWords, begins)) return true;
    }
    return std::ranges::any_of(kLongTaskFiles, [&](std::string_view path) {
      return absl::StrContains(frame.file(), path);
    });
  });
}

int FindUsersFrame(const FrameList& frames) {
  const auto users = std::ranges::find_if(frames, [](const v1::StackFrame& frame) {
    const std::string& file = frame.file();
    return !frame.function().empty() && !frame.function().starts_with("std::") &&
           !file.starts_with("../") && !file.starts_with("<frozen ") &&
           !absl::StrContains(file, "/lib/python") && !absl::StrContains(file, "-packages/") &&
           !absl::StrContains(file, ".so");
  });
  return users == frames.end() ? 0 : static_cast<int>(users - frames.begin());
}

std::string_view NameState(v1::RankStack::State state) {
  switch (state) {
    case v1::RankStack::RUNNING:
      return "busy on the CPU";
    case v1::RankStack::SLEEPING:
      return "sleeping";
    case v1::RankStack::BLOCKED:
      return "blocked";
    case v1::RankStack::STOPPED:
      return "stopped";
    case v1::RankStack::UNINTERRUPTIBLE:
      return "held in the kernel (by a disk, a file server or a driver)";
    case v1::RankStack::EXITED:
      return "gone";
    default:
      return "in an unknown state";
  }
}

std::string NameFrame(const v1::StackFrame& frame) {
  std::string name = frame.function().empty() ? "??" : frame.function();
  if (frame.file().empty()) return name;
  if (frame.line() == 0) return fmt::format("{} ({})", name, frame.file());
  return fmt::format("{} ({}:{})", name, frame.file(), frame.line());
}

}  // namespace dslaunch
