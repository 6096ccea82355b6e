#include "launcher/coordinator/tree/branch_trunk.h"

#include <string>

namespace dslaunch {

bool BranchTrunk::Attach(Lane lane, std::unique_ptr<PacketStream> stream) {
  const auto on_note = [on_news = events_.on_news](const std::string& note) {
    if (v1::FromParent news; news.ParseFromString(note)) on_news(news);
  };
  const auto added =
      trunks_.try_emplace(lane, *io_, std::move(stream),
                          Trunk::Events{.on_strand = std::bind_front(events_.on_stream, lane),
                                        .on_note = on_note,
                                        .on_closed = events_.on_closed});
  return added.second && trunks_.size() == kLanes.size();
}

void BranchTrunk::Tell(const v1::ToParent& order) {
  trunks_.at(Lane::kControl).SendNote(order.SerializeAsString());
}

}  // namespace dslaunch
