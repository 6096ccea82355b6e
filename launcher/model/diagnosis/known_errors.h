#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dslaunch/v1/messages.pb.h"

namespace dslaunch {

enum class ErrorSubject : std::uint8_t {
  kOther,
  kGpuUse,    ///< How the job uses its GPUs.
  kGpuState,  ///< A GPU or its driver, which may be faulty.
};

/// A known error that a rank ended with.
struct Sighting {
  std::string advice;
  std::string_view node_fault;  ///< A clause about the node, if the fault is surely its own.
  ErrorSubject subject = ErrorSubject::kOther;
  bool is_lasting = false;  ///< Every later use of the GPU fails, so the rank is nobody's victim.
};

[[nodiscard]] std::vector<Sighting> FindKnownErrors(const v1::RankEnded& end);

/// Those few of a rank's lines that may explain its end although they were not its last.
[[nodiscard]] std::vector<std::string> PickTellingLines(std::span<const std::string> lines);

}  // namespace dslaunch
