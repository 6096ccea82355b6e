#include "launcher/model/job/events.h"

#include <utility>

namespace dslaunch::event {

Event NodeSaid(NodeId node, const std::string& host, v1::FromAgent message) {
  Event event;
  event.mutable_node_said()->set_node(node);
  event.mutable_node_said()->set_host(host);
  *event.mutable_node_said()->mutable_message() = std::move(message);
  return event;
}

Event Faults(const std::map<NodeId, NodeFault>& faults) {
  Event event;
  for (const auto& [node, fault] : faults) {
    Event::Fault& entry = *event.mutable_faults()->add_faults();
    entry.set_node(node);
    entry.set_host(fault.host);
    entry.set_reason(fault.reason);
    entry.set_exit_code(fault.exit_code);
    entry.set_is_lost(fault.is_lost);
    entry.set_may_return(fault.may_return);
    entry.set_ranks_gone_at(Ticks(fault.ranks_gone_at));
  }
  return event;
}

Event RendezvousFound(std::uint64_t search) {
  Event event;
  event.set_rendezvous_found(search);
  return event;
}

Event StopSignal(int signal) {
  Event event;
  event.set_stop_signal(signal);
  return event;
}

Event Abort(const Failure& failure) {
  Event event;
  *event.mutable_abort()->mutable_cause() = failure.cause;
  event.mutable_abort()->set_exit_code(failure.exit_code);
  return event;
}

}  // namespace dslaunch::event
