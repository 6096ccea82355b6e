#include "launcher/node/agent/uplink.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "launcher/base/errors.h"
#include "launcher/base/system.h"
#include "launcher/base/text.h"
#include "launcher/wire/streams/greeting.h"

namespace dslaunch {

Uplink::Uplink(boost::asio::io_context& io, std::unique_ptr<Route> route, v1::Greeting greeting,
               Duration start_timeout, Events events)
    : io_(&io),
      route_(std::move(route)),
      greeting_(std::move(greeting)),
      events_(std::move(events)),
      link_(io, {.on_packet = [this](v1::Packet& packet) { Receive(packet); },
                 .on_acknowledged =
                     [this](Lane lane) {
                       if (lane == Lane::kLogs && !closed_) events_.on_output_credit();
                     },
                 .on_broken = [this] { OnBroken(); }}),
      heartbeat_(io),
      deadline_(io) {
  greeting_.set_agent_id(RandomHex(32));
  if (greeting_.host_name().empty()) greeting_.set_host_name(HostName());
  deadline_.StartAfter(start_timeout, [this, start_timeout] {
    Lose(exit_status::kLauncher,
         fmt::format("no answer from the job's first node within {} (--start-timeout): {}",
                     FormatDuration(start_timeout), route_->DescribeWait()));
  });
  route_->Start({.on_connection =
                     [this](UniqueFd connection) {
                       if (!has_left_route_) Connect(std::move(connection));
                     },
                 .on_failure =
                     [this](const std::string& reason) {
                       if (!search_ || is_coordinator_alone_) Lose(exit_status::kLauncher, reason);
                     },
                 .on_lanes = [this](Lanes lanes) { Connect(std::move(lanes)); }});
}

void Uplink::Suspend(bool suspended, std::function<void()> apply) {
  if (std::exchange(suspended_, suspended) == suspended) return;
  last_heard_ = Clock::now();
  RenewLease(last_heard_);
  if (suspended || !leased_) {
    on_next_echo_ = nullptr;
    apply();
  } else {
    on_next_echo_ = std::move(apply);
    Beat();
  }
}

void Uplink::Close() {
  closed_ = true;
  link_.DropNewMessages();
  if (search_) search_->Stop();
  heartbeat_.Cancel();
  deadline_.Cancel();
}

void Uplink::Connect(UniqueFd connection) {
  if (closed_ || is_coordinator_alone_) return;
  Connect(OpenLanes(*io_, std::move(connection), kLanes, &open_more_));
}

void Uplink::Connect(Lanes lanes) {
  greeted_ = false;
  connected_at_ = last_heard_ = Clock::now();
  greeting_.set_connection(greeting_.connection() + 1);
  for (auto& [lane, stream] : lanes) {
    link_.Attach(lane, std::move(stream), greeting_);
  }
  heartbeat_.StartAfter(HeartbeatInterval(heartbeat_timeout_), [this] { Beat(); });
}

void Uplink::Receive(v1::Packet& packet) {
  if (closed_) return;
  last_heard_ = Clock::now();
  if (search_ && link_.IsConnected()) search_->Stop();
  if (packet.has_greeting()) {
    OnGreeting(packet.greeting());
  } else if (packet.has_refusal()) {
    Lose(packet.refusal().exit_status(), "the job refused this node: " + packet.refusal().reason());
  } else if (packet.has_parent_gave_up()) {
    // If it was only sent away itself, we are soon greeted again.
    deadline_.StartAfter(packet.parent_gave_up() ? Duration(0) : ReconnectAfter(heartbeat_timeout_),
                         [this] { Lose(exit_status::kLauncher, "the launcher has exited"); });
  } else if (packet.has_heartbeat()) {
    RenewLease(Clock::time_point(std::chrono::nanoseconds(packet.heartbeat().agent_clock_ns())));
    if (on_next_echo_) std::exchange(on_next_echo_, nullptr)();
  }
  for (v1::FromCoordinator& message : *packet.mutable_from_coordinator()) {
    if (message.has_succession()) OnSuccession(message.succession());
    if (!closed_ && !IsRepeat(message)) events_.on_message(message);
  }
}

void Uplink::OnGreeting(const v1::Greeting& coordinator) {
  if (greeted_ || coordinator.epoch() < greeting_.epoch()) return;
  greeted_ = true;
  const bool is_successor = greeting_.epoch() != 0 && coordinator.epoch() > greeting_.epoch();
  if (is_successor && events_.on_successor) events_.on_successor();
  route_->OnEpoch(coordinator.epoch());
  greeting_.set_lineage(coordinator.lineage());
  greeting_.set_epoch(coordinator.epoch());
  leased_ = coordinator.leased();
  heartbeat_timeout_ = Duration(coordinator.heartbeat_timeout_ms());
  RenewLease(connected_at_);
  Beat();
}

void Uplink::OnSuccession(const v1::Succession& succession) {
  if (succession.job_id().empty()) {
    is_coordinator_alone_ = true;
    return;
  }
  if (search_) {
    search_->Update(succession);
    return;
  }
  const auto on_found = [this](UniqueFd connection, const v1::Councillor& /*coordinator*/) {
    has_left_route_ = route_->Dials();
    Connect(std::move(connection));
  };
  // Between machines a refusal proves nothing: a successor may yet come by ssh.
  const auto on_deserted = [this, is_alone = succession.councillors().empty()] {
    if (is_alone) Lose(exit_status::kLauncher, "the launcher and its deputy have exited");
  };
  search_.emplace(*io_, Errand::kAgent, succession,
                  CoordinatorSearch::Events{.on_found = on_found, .on_deserted = on_deserted});
}

bool Uplink::IsRepeat(const v1::FromCoordinator& message) {
  if (message.serial() == 0) return false;
  std::uint64_t& last = message.has_store_reply() ? store_serial_ : control_serial_;
  return message.serial() <= std::exchange(last, std::max(last, message.serial()));
}

void Uplink::Reconnect(bool broken) {
  if (is_coordinator_alone_) return;
  if (search_) search_->Start();
  if (!has_left_route_) route_->Reconnect(broken);
}

void Uplink::OnBroken() {
  if (is_coordinator_alone_) Lose(exit_status::kLauncher, "the launcher has exited");
  // A connection that never worked is retried at the next beat, lest this spin.
  if (closed_ || !std::exchange(greeted_, false)) return;
  // A successor is not our parent, and counts on a lease.
  if (search_ && !std::exchange(leased_, true)) RenewLease(Clock::now());
  // A paused coordinator keeps its connections, so this one may have been killed.
  if (suspended_) ExpireAt(Clock::now() + heartbeat_timeout_);
  Reconnect(/*broken=*/true);
}

void Uplink::Beat() {
  heartbeat_.StartAfter(HeartbeatInterval(heartbeat_timeout_), [this] { Beat(); });
  const Clock::time_point now = Clock::now();
  if (!suspended_) link_.SendHeartbeat(std::chrono::nanoseconds(now.time_since_epoch()).count());
  if (!link_.IsConnected()) {
    Reconnect(/*broken=*/true);
  } else if (!suspended_ && now - last_heard_ > ReconnectAfter(heartbeat_timeout_)) {
    Reconnect(/*broken=*/false);
  }
}

void Uplink::RenewLease(Clock::time_point from) {
  if (!leased_ || suspended_) {
    deadline_.Cancel();
    if (leased_) events_.on_lease(std::nullopt);
    return;
  }
  events_.on_lease(from + heartbeat_timeout_);
  ExpireAt(from + heartbeat_timeout_);
}

void Uplink::ExpireAt(Clock::time_point deadline) {
  deadline_.StartAt(deadline, [this] {
    Lose(exit_status::kLauncher,
         fmt::format("nothing was heard from the job's first node for {} (--heartbeat-timeout)",
                     FormatDuration(heartbeat_timeout_)));
  });
}

void Uplink::Lose(int exit_status, const std::string& reason) {
  if (closed_) return;
  Close();
  events_.on_lost(exit_status, reason);
}

}  // namespace dslaunch
