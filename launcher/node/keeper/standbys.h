#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "dslaunch/v1/keeper.pb.h"
#include "launcher/base/timer.h"
#include "launcher/node/keeper/rank_spawner.h"

namespace dslaunch {

/// The keeper's Python interpreters that wait to become the next attempt's ranks. What they print
/// stays in their pipes until then.
///
/// A standby makes the named pipe promotion-PID. It is promoted by words that each end in a NUL:
/// "input" if it is to keep its stdin, else "none"; NAME=VALUE for each new variable; an empty one.
class Standbys {
 public:
  /// Neither is set for a rank that had no standby.
  struct Promotion {
    std::optional<SpawnedRank> rank;
    std::string cold_reason;
  };

  explicit Standbys(boost::asio::io_context& io) : end_of_idling_(io) {}
  Standbys(const Standbys&) = delete;
  Standbys& operator=(const Standbys&) = delete;
  ~Standbys() { DropAll(); }

  void Replace(const internal::SpawnRanks& order);

  /// The standby at that position becomes `rank`, or is dropped.
  [[nodiscard]] Promotion Promote(std::uint32_t position, const internal::SpawnRanks& common,
                                  const internal::RankToSpawn& rank);

  void OnReaped(pid_t pid, int status);

  /// Includes those that have been dropped and are still dying.
  [[nodiscard]] const std::set<pid_t>& Pids() const { return pids_; }
  [[nodiscard]] bool AreOnlyChildren() const;

 private:
  struct Standby {
    internal::RankToSpawn order;
    Environment variables;
    std::uint32_t terminal_columns = 0;
    SpawnedRank process;
    std::string end;  ///< Reads like "was killed by SIGKILL". Empty while it lives.
  };

  /// Returns why it could not.
  [[nodiscard]] std::string SendPromotion(const Standby& standby,
                                          const internal::SpawnRanks& common,
                                          const internal::RankToSpawn& rank);
  void DropAll();
  [[nodiscard]] std::filesystem::path PipeOf(pid_t pid) const;

  std::filesystem::path folder_;
  std::map<std::uint32_t, Standby> waiting_;
  std::set<pid_t> pids_;
  /// By position. A pipe keeps its bytes only while it is open.
  std::map<std::uint32_t, UniqueFd> sent_;
  Timer end_of_idling_;
};

}  // namespace dslaunch
