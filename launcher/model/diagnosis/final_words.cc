#include "launcher/model/diagnosis/final_words.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <optional>

#include "launcher/base/text.h"
#include "launcher/model/diagnosis/traceback.h"

namespace dslaunch {
namespace {

/// How many lines may follow an error that nothing marks as uncaught.
constexpr std::size_t kMostLinesAfterError = 4;

bool SaysNothingOfTheError(std::string_view line) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"frame #", "Exception raised from ", "Search for `cudaError", "CUDA kernel errors might be",
       "For debugging consider", "Compile with `TORCH_USE_CUDA_DSA`", "wandb: "});
  if (const std::size_t end = line.find("]: "); line.starts_with("[rank") && end < 16) {
    line.remove_prefix(end + 3);
  }
  // An exception group's members are indented too, behind a bar.
  const bool is_source_code = line.starts_with("    ") && !Trim(line).starts_with('|');
  return is_source_code || Trim(line).empty() ||
         HoldsOneOf(line, "UserWarning: |destroy_process_group() was not called") ||
         std::ranges::any_of(kStarts, [&](auto start) { return line.starts_with(start); });
}

}  // namespace

bool HoldsOneOf(std::string_view text, std::string_view phrases) {
  const auto each = absl::StrSplit(phrases, '|');
  return std::any_of(each.begin(), each.end(),  // NOLINT(modernize-use-ranges): not a std range.
                     [&](std::string_view phrase) { return absl::StrContains(text, phrase); });
}

bool FinalWords::Mention(std::string_view phrases) const {
  return std::ranges::any_of(lines, [&](const auto& line) { return HoldsOneOf(line, phrases); });
}

bool FinalWords::AreOfGpuCall() const {
  return Mention(
      "CUDA error|CUDA driver error|CUDA unknown error|CUDA_ERROR_|Cuda failure|[CUDA]|"
      "cudaGetDeviceCount|CUBLAS_STATUS_|CUDNN_STATUS_|NCCL error|NCCL communicator|WorkNCCL|"
      "ProcessGroupNCCL|No CUDA GPUs");
}

FinalWords FinalWordsOf(const v1::RankEnded& end) {
  FinalWords words{.is_exception = !Trim(end.traceback()).empty()};
  if (words.is_exception) {
    words.lines = absl::StrSplit(end.traceback(), '\n');
  } else {
    words.lines.assign(end.last_lines().begin(), end.last_lines().end());
  }
  std::erase_if(words.lines, SaysNothingOfTheError);
  if (words.is_exception) return words;

  // Any other signal cuts a program short wherever it is, so what it printed last is chance.
  const bool was_cut_short =
      !end.was_stopped() && end.has_signal() && end.signal() != SIGABRT && end.signal() != SIGBUS;
  const std::optional<Traceback> exception = FindTraceback(words.lines);
  words.is_exception =
      exception && (exception->is_surely_uncaught ||
                    (!was_cut_short && exception->lines_after <= kMostLinesAfterError));
  std::size_t first = words.lines.size();
  if (words.is_exception) {
    first = exception->first_line;
  } else if (!was_cut_short && !end.was_stopped()) {
    first -= std::min(first, kMostLinesAfterError + 1);
  }
  words.lines.erase(words.lines.begin(), words.lines.begin() + static_cast<std::ptrdiff_t>(first));
  return words;
}

}  // namespace dslaunch
