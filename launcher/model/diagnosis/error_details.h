#pragma once

#include <string>
#include <string_view>

#include "dslaunch/v1/messages.pb.h"

// The parts of the advice that depend on the line that showed the error, and on the node. Each
// returns whole sentences, or nothing.
namespace dslaunch {

[[nodiscard]] std::string NameRanksOnOneGpu(std::string_view line, const v1::NodeFacts& node);
[[nodiscard]] std::string NameGpuHolders(std::string_view line, const v1::NodeFacts& node);
[[nodiscard]] std::string QuoteAssertion(std::string_view line, const v1::NodeFacts& node);
[[nodiscard]] std::string NameShmSize(std::string_view line, const v1::NodeFacts& node);
[[nodiscard]] std::string NameDriverVersion(std::string_view line, const v1::NodeFacts& node);

/// Nothing where the interface is unlikely to be at fault.
[[nodiscard]] std::string SuggestNcclInterface(std::string_view line, const v1::NodeFacts& node);
[[nodiscard]] std::string SuggestGlooInterface(std::string_view line, const v1::NodeFacts& node);

}  // namespace dslaunch
