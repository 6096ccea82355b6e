#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace dslaunch::worker::ddp {

/// Each row's column in a one-to-one assignment of the least total cost. `costs` is `size` x
/// `size`, row by row. Exact, in O(size^3). Throws std::invalid_argument if a cost is not finite.
[[nodiscard]] std::vector<std::int64_t> SolveAssignment(std::span<const double> costs,
                                                        std::size_t size);

}  // namespace dslaunch::worker::ddp
