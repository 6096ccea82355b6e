#include "launcher/model/council/spread.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <vector>

namespace dslaunch {
namespace {

/// Each seat has its ideal place, and the nodes that are nearest to that place are its zone.
struct Zones {
  double first = 0;
  double spacing = 1;

  [[nodiscard]] double Place(std::size_t zone) const {
    return first + (spacing * static_cast<double>(zone));
  }
  [[nodiscard]] std::size_t Of(NodeId node) const {
    return static_cast<std::size_t>(std::lround((node - first) / spacing));
  }
};

Zones ZonesOf(const NodeSeats& seats, const std::set<NodeId>& candidates) {
  std::set<NodeId> ends = seats.taken;
  ends.insert({*candidates.begin(), *candidates.rbegin()});
  const double length = std::max<NodeId>(*ends.rbegin() - *ends.begin(), 1);
  return {.first = static_cast<double>(*ends.begin()),
          .spacing = seats.count > 1 ? length / static_cast<double>(seats.count - 1) : 4 * length};
}

NodeId NearestTo(double place, const std::set<NodeId>& nodes) {
  const auto above = nodes.lower_bound(static_cast<NodeId>(std::ceil(place)));
  if (above == nodes.begin()) return *above;
  const NodeId below = *std::prev(above);
  return above == nodes.end() || place - below <= *above - place ? below : *above;
}

/// One that shares its zone.
std::optional<NodeId> FindLeaver(const std::vector<std::vector<NodeId>>& seated,
                                 std::optional<NodeId> leader) {
  for (const std::vector<NodeId>& zone : seated) {
    if (zone.size() > 1) return zone.back() == leader ? zone.front() : zone.back();
  }
  return std::nullopt;
}

}  // namespace

std::optional<SeatChange> SpreadCouncil(const NodeSeats& seats,
                                        const std::set<NodeId>& candidates) {
  if (candidates.empty() || seats.count == 0 || seats.taken.size() > seats.count) {
    return std::nullopt;
  }
  const Zones zones = ZonesOf(seats, candidates);
  std::vector<std::vector<NodeId>> seated(seats.count);
  for (const NodeId node : seats.taken) seated.at(zones.Of(node)).push_back(node);

  const bool is_full = seats.taken.size() == seats.count;
  std::optional<SeatChange> makeshift;
  for (std::size_t zone = 0; zone < seats.count; ++zone) {
    if (!seated[zone].empty()) continue;
    const NodeId entrant = NearestTo(zones.Place(zone), candidates);
    if (zones.Of(entrant) == zone) {
      return SeatChange{.entrant = entrant,
                        .leaver = is_full ? FindLeaver(seated, seats.leader) : std::nullopt};
    }
    if (!is_full) makeshift = {.entrant = entrant};
  }
  return makeshift;
}

}  // namespace dslaunch
