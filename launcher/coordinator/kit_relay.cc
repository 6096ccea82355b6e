#include "launcher/coordinator/kit_relay.h"

namespace dslaunch {

std::optional<v1::RestartOptions> RestartOptionsOf(const JobDescription& job) {
  v1::RestartOptions options;
  options.set_keeps_code(!job.restarts_edited);
  options.set_uses_standbys(job.uses_standbys);
  options.set_has_free_restarts(job.spares > 0 || job.min_nodes < job.max_nodes);
  if (job.max_restarts == 0 && !options.has_free_restarts()) return std::nullopt;
  return options;
}

void KitRelay::OnReady(NodeId node) {
  spares_.insert(node);
  if (kit_.has_program()) Send(node, kit_);
}

void KitRelay::OnStart(const std::vector<Member>& members) {
  for (const Member& member : members) spares_.erase(member.node);
}

void KitRelay::OnKit(v1::RestartKit part) {
  // A later node of rank 0 tells of its own launch, and repeats the files that it has kept itself.
  if (kit_.has_program()) {
    part.clear_program();
    part.clear_launched_at_unix_us();
  }
  google::protobuf::RepeatedPtrField<v1::RestartKit::Source> sources;
  sources.Swap(part.mutable_sources());
  for (v1::RestartKit::Source& source : sources) {
    if (copied_.insert(source.path()).second) *part.add_sources() = std::move(source);
  }
  for (const NodeId node : spares_) Send(node, part);
  if (part.has_start()) kit_.clear_start();
  kit_.MergeFrom(part);
}

void KitRelay::Send(NodeId node, const v1::RestartKit& kit) const {
  v1::FromCoordinator message;
  *message.mutable_restart_kit() = kit;
  send_(node, std::move(message));
}

}  // namespace dslaunch
