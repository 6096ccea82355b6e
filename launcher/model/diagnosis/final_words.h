#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

/// Whether `text` holds one of `phrases`, which are separated by '|'.
[[nodiscard]] bool HoldsOneOf(std::string_view text, std::string_view phrases);

/// The error that a rank ended with, as opposed to those that it printed and then outlived.
struct FinalWords {
  std::vector<std::string> lines;  ///< Without source code, native frames and stock hints.
  bool is_exception = false;

  [[nodiscard]] bool Mention(std::string_view phrases) const;

  /// Whether a call to CUDA, NCCL or a library on top of them failed.
  [[nodiscard]] bool AreOfGpuCall() const;
};

[[nodiscard]] FinalWords FinalWordsOf(const v1::RankEnded& end);

}  // namespace dslaunch
