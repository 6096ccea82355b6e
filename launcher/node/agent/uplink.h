#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "launcher/base/timer.h"
#include "launcher/wire/council/coordinator_search.h"
#include "launcher/wire/streams/grpc_streams.h"
#include "launcher/wire/streams/link.h"
#include "launcher/wire/streams/route.h"

namespace dslaunch {

/// The agent's tie to the coordinator: greetings, heartbeats, reconnects and the lease.
/// In a job that outlives its coordinator, it also finds the next one.
class Uplink {
 public:
  struct Events {
    std::function<void(v1::FromCoordinator&)> on_message;
    /// Some of our output has been acknowledged.
    std::function<void()> on_output_credit;
    /// The ranks must be dead by this time, or by none.
    std::function<void(std::optional<Clock::time_point>)> on_lease;
    /// A new coordinator has taken over. It may be null.
    std::function<void()> on_successor;
    /// The coordinator is gone or has refused us. No event follows.
    std::function<void(int exit_status, const std::string& reason)> on_lost;
  };

  Uplink(boost::asio::io_context& io, std::unique_ptr<Route> route, v1::Greeting greeting,
         Duration start_timeout, Events events);

  /// To send on.
  [[nodiscard]] Link& GetLink() { return link_; }

  /// While suspended, silence is expected and the lease does not run. `apply` runs once the ranks
  /// may follow: an order to resume can be so late that the job has gone on without them.
  void Suspend(bool suspended, std::function<void()> apply);

  /// The coordinator is ending the job without its council. A successor may not know its orders,
  /// so we serve no other, and no rank may start.
  [[nodiscard]] bool IsCoordinatorAlone() const { return is_coordinator_alone_; }

  /// Whether the coordinator has accepted us on the current connection.
  [[nodiscard]] bool IsConnected() const { return greeted_ && link_.IsConnected(); }

  /// Ends all events. What is sent afterwards is dropped.
  void Close();

  /// Takes a connection, or its lanes, in place of the one that it has.
  void Connect(UniqueFd connection);
  void Connect(Lanes lanes);

  /// A second set of lanes on the latest connection, or none if that has been closed.
  [[nodiscard]] Lanes OpenTrunk() const { return open_more_(); }

 private:
  void Receive(v1::Packet& packet);
  void OnGreeting(const v1::Greeting& coordinator);
  void OnSuccession(const v1::Succession& succession);
  /// Whether an earlier coordinator has given the same order.
  [[nodiscard]] bool IsRepeat(const v1::FromCoordinator& message);
  void OnBroken();
  void Reconnect(bool broken);
  void Beat();
  void RenewLease(Clock::time_point from);
  void ExpireAt(Clock::time_point deadline);
  void Lose(int exit_status, const std::string& reason);

  boost::asio::io_context* io_;
  std::unique_ptr<Route> route_;
  v1::Greeting greeting_;
  Events events_;
  std::optional<CoordinatorSearch> search_;
  bool has_left_route_ = false;
  bool is_coordinator_alone_ = false;
  std::function<void()> on_next_echo_;
  std::uint64_t control_serial_ = 0;
  std::uint64_t store_serial_ = 0;
  Link link_;
  OpenMoreLanes open_more_;
  Timer heartbeat_;
  Timer deadline_;  ///< The start timeout, and then the lease.
  /// Until we are told. A coordinator that is slow to greet is busy, and redialling adds to that.
  Duration heartbeat_timeout_ = std::chrono::seconds(40);
  Clock::time_point connected_at_;
  Clock::time_point last_heard_;
  bool greeted_ = false;
  bool leased_ = false;
  bool suspended_ = false;
  bool closed_ = false;
};

}  // namespace dslaunch
