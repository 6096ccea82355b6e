#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dslaunch/v1/tree.pb.h"
#include "launcher/base/fd.h"
#include "launcher/base/types.h"
#include "launcher/wire/streams/route.h"
#include "launcher/wire/tls/credential.h"

namespace dslaunch {

struct JobDescription;

/// The coordinator's side of one way to start agents. However the bytes really travel, what it
/// delivers is a Unix socket that leads to an authenticated agent. Making one starts no thread
/// and opens nothing; every call is on the io_context's thread, and none blocks.
class Reach {
 public:
  struct Events {
    /// A new connection. The agent says which node it is when it greets the coordinator.
    std::function<void(UniqueFd)> on_connection;
    /// The node's agent could not start, or is gone for good. The reason does not name the node.
    std::function<void(NodeId, std::string reason)> on_failure;
    /// In place of a connection: one of its lanes, already open. It must be listened to at once.
    std::function<void(Lane, std::unique_ptr<PacketStream>)> on_stream;
  };

  Reach() = default;
  Reach(const Reach&) = delete;
  Reach& operator=(const Reach&) = delete;
  virtual ~Reach() = default;

  virtual void Start(Events events) = 0;

  /// Adds a node. Only for ways that start agents one by one, as is Release.
  virtual void TakeOn(const v1::Charge& /*charge*/) {}

  /// Breaks off with the node, and leaves its agent running for another to take on.
  virtual void Release(NodeId /*node*/) {}

  /// The node has greeted the coordinator, or has been heard again after a silence.
  virtual void OnHeard(NodeId /*node*/) {}

  /// The node is silent or its connection broke. Repeated every heartbeat until it is heard or
  /// abandoned. The old connection stays in use until a new one works.
  virtual void Reconnect(NodeId /*node*/) {}

  /// The job has given the node up; nothing more is reported about it.
  virtual void Abandon(NodeId /*node*/) {}

  /// Whether Retry can start another agent on a node.
  [[nodiscard]] virtual bool CanRetry() const { return false; }

  /// Cuts what is left of the node's old agent off, and starts a new one as Start did.
  virtual void Retry(NodeId /*node*/) {}

  /// For a replay: a predecessor has called Retry, so the node's agent may be a new one.
  virtual void NoteRetry(NodeId /*node*/) {}

  /// The ranks are being stopped, so an agent that someone has paused is to be woken.
  virtual void Wake() {}

  /// The agents are being told to exit, so a connection that ends now is not to be replaced.
  virtual void OnDismissal() {}

  /// What a node that has not greeted yet is waiting for, such as "ssh has not connected".
  [[nodiscard]] virtual std::string DescribeWait(NodeId node) const = 0;

  /// The agents have been told to exit. Calls back, within a few seconds at worst, once nothing
  /// that this started is left on this machine. No events follow the call.
  virtual void Close(std::function<void()> done) = 0;
};

/// What every way of starting agents is given. The referents outlive the Reach.
struct ReachContext {
  boost::asio::io_context* io;
  const JobDescription* job;
  std::string job_id;
  std::vector<NodeId> nodes;  ///< The ones to start, as indexes into job->hosts.
  /// Whether this is a parent in a tree, whose end its agents must not take for the launcher's.
  bool is_parent = false;
  std::shared_ptr<const v1::Manifest> staged;  ///< Null to list job->staged_paths.
  /// What the names of tunnelled agents' sockets are made from.
  std::string socket_secret;
  std::uint64_t epoch = 1;  ///< Above 1, an earlier coordinator has started the agents.
  bool attaches = true;     ///< To those agents. If not, they have to find us.
};

/// How many agents may be dialled in at once: in a tree, the parents and some on their way to one.
[[nodiscard]] std::optional<std::size_t> CrowdOf(const JobDescription& job);

/// Forks an agent for each node at once, so the process must still have one thread. Forking spares
/// the agents the time that a program takes to load. Each is tied to us by a socket pair, which no
/// other process can reach and which closes the moment either side dies.
[[nodiscard]] std::unique_ptr<Reach> ForkLocalAgents(const ReachContext& context,
                                                     const AgentMain& agent_main);

/// Starts agents with the user's ssh, and tunnels their connections through it. A node that lacks
/// this build of dslaunch is given a copy. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachBySsh(const ReachContext& context);

/// Starts the agents as one Slurm job step. They inherit this process's environment, less its
/// devices, and dial in with a credential that is made for the job and travels on srun's stdin.
[[nodiscard]] std::unique_ptr<Reach> ReachBySrun(ReachContext context);

/// Starts agents through the hosts' daemons. Throws UsageError if a --stage path cannot be read.
[[nodiscard]] std::unique_ptr<Reach> ReachByDaemons(const ReachContext& context,
                                                    SharedCredential key);

}  // namespace dslaunch
