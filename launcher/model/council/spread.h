#pragma once

#include <cstddef>
#include <optional>
#include <set>

#include "launcher/base/types.h"

namespace dslaunch {

/// The council's seats that are for nodes.
struct NodeSeats {
  std::size_t count = 0;
  std::set<NodeId> taken;
  std::optional<NodeId> leader;  ///< It keeps its seat.
};

struct SeatChange {
  NodeId entrant = 0;
  std::optional<NodeId> leaver;  ///< Unset if a seat is free.
};

/// The next step towards a full council that is spread evenly from the first node to the last,
/// since neighbours share racks, switches and power. Nothing if there is none to make.
[[nodiscard]] std::optional<SeatChange> SpreadCouncil(const NodeSeats& seats,
                                                      const std::set<NodeId>& candidates);

}  // namespace dslaunch
