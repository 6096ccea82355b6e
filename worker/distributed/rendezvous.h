#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/distributed/job.h"

namespace dslaunch::worker {

/// How the ranks of a job find each other: through dslaunch, through another launcher's variables
/// and a TCPStore, or not at all because there is one.
class Rendezvous {
 public:
  /// Picks the way from the environment.
  [[nodiscard]] static std::unique_ptr<Rendezvous> Open();

  virtual ~Rendezvous() = default;

  [[nodiscard]] const RankInfo& Info() const { return info_; }
  [[nodiscard]] const c10::intrusive_ptr<c10d::Store>& Store() const { return store_; }

  /// Waits for as long as it takes: ending a job that has lost a rank is the launcher's work.
  virtual void Barrier() = 0;

  /// Every rank's last use of the store.
  virtual void Depart() {}

  virtual void ReportProgress(std::int64_t /*step*/, std::span<const Metric> /*metrics*/) {}

 protected:
  RankInfo info_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace dslaunch::worker
