#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The compact lists of Slurm and numactl. Each function throws UsageError, which names `origin`
// (a flag or a variable) and has a caret. Limits are checked before anything is expanded.

namespace dslaunch {

/// "gpu[01-02,07],login" is gpu01, gpu02, gpu07 and login.
[[nodiscard]] std::vector<std::string> ExpandNodeList(std::string_view text,
                                                      std::string_view origin);

/// "2(x3),1" is 2, 2, 2, 1.
[[nodiscard]] std::vector<std::uint32_t> ExpandCounts(std::string_view text,
                                                      std::string_view origin);

/// "1,3-5" is 1, 3, 4, 5. The numbers must ascend.
[[nodiscard]] std::vector<std::uint32_t> ParseCoreList(std::string_view text,
                                                       std::string_view origin);

}  // namespace dslaunch
