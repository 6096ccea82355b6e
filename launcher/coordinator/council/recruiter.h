#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "launcher/coordinator/council/chamber.h"
#include "launcher/model/council/spread.h"

namespace dslaunch {

/// Keeps the council full, and spread over the job's machines, and keeps the agents told who is on
/// it.
class Recruiter {
 public:
  struct Options {
    v1::Appointment appointment;  ///< All but what differs from node to node.
    Clock::time_point began_at;
    bool appoints = true;
    /// The councillors have changed.
    std::function<void(const v1::Succession&)> on_succession;
  };

  struct Mail {
    std::function<void(NodeId, v1::FromCoordinator)> send;
    std::function<void(const v1::FromCoordinator&)> send_to_all;
  };

  /// The chamber must lead, and outlive it.
  Recruiter(boost::asio::io_context& io, Chamber& chamber, Options options);

  /// Until then, as during a replay, it only takes note.
  void Start(Mail mail);
  void Stop();
  /// The first attempt's nodes are ready. Nobody is appointed before, or all would be early ones.
  void Convene();

  void OnAdmitted(NodeId node) const;
  void OnMessage(NodeId node, const std::string& host, const v1::FromAgent& message);
  void OnDropped(NodeId node);
  /// Call when the council may have moved on.
  void Review();

  /// Calls back once the council is as full as it can be, or a moment has passed. It replaces an
  /// earlier call.
  void WhenSeated(std::function<void()> done);

 private:
  void OnReady(NodeId node, const std::string& host, const v1::Ready& ready);
  void OnAppointed(NodeId node, const v1::Councillor& councillor);
  void AwaitSeating();
  void Reseat();
  [[nodiscard]] NodeSeats Seats() const;
  void Appoint(NodeId node);
  void Unseat(NodeId node);
  void Announce();

  Chamber* chamber_;
  Options options_;
  Mail mail_;
  bool has_started_ = false;
  bool is_convened_ = false;
  // Of the nodes that are still in the job, one for each machine:
  std::map<NodeId, v1::Councillor> machines_;
  std::map<std::string, NodeId> node_of_network_;
  std::set<NodeId> candidates_;
  std::set<NodeId> asked_;  ///< And yet to answer.
  std::map<NodeId, CouncillorId> appointed_;
  std::set<CouncillorId> unproven_;  ///< Appointed, and never yet a member.
  v1::FromCoordinator announcement_;
  std::function<void()> on_seated_;
  Timer patience_;
};

}  // namespace dslaunch
