#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "dslaunch/v1/messages.pb.h"
#include "launcher/model/job/attempt_state.h"
#include "launcher/model/job/failure.h"

namespace dslaunch {

/// Where one attempt's ranks meet.
struct Rendezvous {
  struct View {
    std::string master_address;
    std::string interface;  ///< Empty if unknown.
  };
  std::uint16_t master_port = 0;
  std::map<NodeId, View> views;
  v1::TorchStoreClients store_clients;
  std::string warning;
};

/// Finds a Rendezvous by asking the nodes: rank 0's offers a port and its addresses, and the
/// others try them, so many at a time. In a large job only the first wave tries them all. The rest
/// knock at the best, and try the others if that fails. It does no I/O of its own.
class RendezvousSearch {
 public:
  struct Options {
    std::vector<Member> members;
    bool share_loopback = false;  ///< All members are on one network stack.
    std::string credential;       ///< For probes; not needed if they share loopback.
    Duration probe_timeout{};
    std::size_t wave_size = 256;
    // The user's choices, if any:
    std::string master_address;
    std::optional<std::uint16_t> master_port;
    std::string interface;
  };

  /// One of the last two runs, once, and may destroy the search.
  struct Events {
    std::function<void(NodeId, v1::FromCoordinator)> send;
    std::function<void(Rendezvous)> on_found;
    /// These nodes cannot reach rank 0's.
    std::function<void(std::map<NodeId, NodeFault>)> on_failed;
  };

  RendezvousSearch(Options options, Events events);

  void OnListening(NodeId node, const v1::Listening& listening);
  void OnProbed(NodeId node, const v1::Probed& probed);

 private:
  [[nodiscard]] const Member& Master() const { return options_.members.front(); }
  [[nodiscard]] std::vector<std::string> Candidates() const;
  /// The same, but those that every node so far has reached come first.
  [[nodiscard]] std::vector<std::string> RankedCandidates() const;
  [[nodiscard]] std::size_t FirstWaveSize() const;
  [[nodiscard]] v1::FromCoordinator OrderFor(NodeId node) const;
  void AskMore();
  void OnAllAnswered();
  void ChooseWhereToKnock();
  void Conclude();
  void Announce();

  Options options_;
  Events events_;
  v1::Listening master_;
  std::map<NodeId, v1::Probed::Result> results_;
  std::deque<NodeId> unasked_;
  std::set<NodeId> asked_;
  std::size_t cut_off_count_ = 0;
  bool is_first_wave_ = true;
  std::string knock_secret_;
  v1::Probed::Path knock_path_;
  std::set<NodeId> knockers_;  ///< Those that knock, or have, and have not probed.
  Rendezvous found_;
};

}  // namespace dslaunch
