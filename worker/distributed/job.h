#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/base/flags.h"

namespace dslaunch::worker {

class Group;
class Rendezvous;

struct RankInfo {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  std::string host;
  bool under_dslaunch = false;
  bool on_one_node = false;  ///< False if unknown.
  bool output_is_terminal = false;
  std::optional<std::chrono::seconds> collective_timeout;  ///< Unset leaves c10d's defaults.
};

struct Metric {
  const char* name;
  double value;
};

/// This rank's place in its job. Tensors go through the Group; everything else goes through here.
///
/// All ranks must make the calls marked "collective", in the same order.
class Job {
 public:
  /// A worker's whole `main`: joins the job, runs `work` and returns the exit status.
  ///
  /// If `work` throws, the process ends here with the message. A rank that fails only because of
  /// another first gives dslaunch time to stop it, so that the real cause is the one reported.
  static int Run(const std::function<void(Job&)>& work);

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  [[nodiscard]] int Rank() const { return info_.rank; }
  [[nodiscard]] int WorldSize() const { return info_.world_size; }
  [[nodiscard]] int LocalRank() const { return info_.local_rank; }

  /// True on rank 0, if a person is watching.
  [[nodiscard]] bool DrawsProgress() const { return Rank() == 0 && info_.output_is_terminal; }

  /// A line for the whole job, on stdout or stderr: only rank 0 prints it.
  void Print(std::string_view line) const;
  void Notice(std::string_view line) const;

  /// Tells dslaunch, if it is there. Cheap.
  void ReportProgress(std::int64_t step, const std::vector<Metric>& metrics);

  /// Collective, once. Agrees on CPUs or GPUs and connects the ranks with Gloo or NCCL.
  [[nodiscard]] Group& Connect(DeviceRequest request);

  /// Collective. Runs `step` and waits for all ranks, without a time limit. If it throws on any,
  /// the lowest of those throws a Failure and every other rank a PeerFailure.
  void Together(const std::function<void()>& step);

  /// Collective. Fails the job, naming two ranks that differ, unless all give the same `value`.
  void RequireSame(std::string_view what, const std::string& value,
                   std::string_view advice = "Give every node the same flags.");

  /// Collective. Every rank's text, in rank order. Together they may be up to 16 MiB.
  [[nodiscard]] std::vector<std::string> AllGather(const std::string& text);

  /// Collective. Ends every rank, with nothing more said.
  [[noreturn]] void Exit(int status);

 private:
  Job();

  void ShareCores() const;
  void Leave();

  std::unique_ptr<Rendezvous> rendezvous_;
  RankInfo info_;
  std::unique_ptr<Group> group_;
  int gathers_ = 0;
};

}  // namespace dslaunch::worker
