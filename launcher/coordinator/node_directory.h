#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/model/description/job_description.h"
#include "launcher/model/job/attempt_state.h"

namespace dslaunch {

/// What the nodes have said of themselves.
class NodeDirectory {
 public:
  explicit NodeDirectory(const JobDescription& description);

  /// For a node with its own command, which is known by number until it comes.
  void OnJoined(NodeId node, const v1::Greeting& agent);
  void OnReady(NodeId node, const v1::Ready& ready);

  [[nodiscard]] const std::vector<std::string>& Hosts() const { return hosts_; }
  [[nodiscard]] std::optional<std::uint32_t> WantedSeat(NodeId node) const;
  [[nodiscard]] bool ShareLoopback(const std::vector<Member>& members) const;

  /// What the nodes have had to tell the user since the last call, each notice once.
  [[nodiscard]] std::vector<std::string> TakeNotices();

 private:
  std::vector<std::string> hosts_;
  std::map<NodeId, std::uint32_t> wanted_seats_;
  std::map<NodeId, std::string> networks_;
  std::map<std::string, std::vector<std::string>> hosts_by_notice_;
};

}  // namespace dslaunch
