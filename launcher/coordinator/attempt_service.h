#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/base/timer.h"
#include "launcher/coordinator/council/journal.h"
#include "launcher/coordinator/fleet.h"
#include "launcher/coordinator/input/debug_sessions.h"
#include "launcher/coordinator/input/stdin_relay.h"
#include "launcher/coordinator/output/console.h"
#include "launcher/coordinator/rendezvous.h"
#include "launcher/coordinator/store.h"
#include "launcher/model/description/job_description.h"
#include "launcher/model/diagnosis/straggler_watch.h"
#include "launcher/model/job/actions.h"

namespace dslaunch {

/// Starts and stops one attempt's ranks, and serves them meanwhile: store, output and input.
class AttemptService {
 public:
  /// They outlive the service.
  struct Means {
    boost::asio::io_context* io;
    const JobDescription* description;
    Fleet* fleet;
    Console* console;
    StdinRelay* input;
    DebugSessions* debug_sessions;
    Journal* journal;  ///< Or null.
  };

  AttemptService(Means means, const std::string& job_id, const action::StartRanks& order,
                 const Rendezvous& rendezvous);

  [[nodiscard]] Attempt Number() const { return number_; }

  /// Takes what is only for the service, and returns whether the rest concerns the job's state.
  [[nodiscard]] bool Serve(NodeId node, const std::string& host, v1::FromAgent& message);

  void Stop(const action::StopRanks& order);

  // For the journal:
  void AdvanceStore();
  [[nodiscard]] std::string SaveStore() const { return store_.Save(); }
  void LoadStore(std::string_view saved);

 private:
  /// With a journal it is the job's time, which a replay has too.
  [[nodiscard]] Clock::time_point StoreTime() const;
  [[nodiscard]] bool SendsOutput(NodeId node) const;
  void SendStarts(const std::string& job_id, const std::vector<Member>& members,
                  const Rendezvous& rendezvous);
  void OnStoreRequest(NodeId node, v1::StoreRequest request);
  void WatchStoreDeadline();
  void WatchForStragglers(const std::string& host, const v1::Activity& activity);

  Means means_;
  Attempt number_;
  std::uint32_t world_size_;
  Store store_;
  Timer store_deadline_;
  StragglerWatch stragglers_;
};

}  // namespace dslaunch
