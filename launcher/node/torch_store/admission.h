#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <unordered_set>

namespace dslaunch::torch_store {

/// Tells the job's connections from those of others. PyTorch's client has no credential to show.
class Admission {
 public:
  /// Those of the job's other nodes, in numbers. Nothing if they may come from anywhere.
  using Addresses = std::optional<std::unordered_set<std::string>>;

  explicit Admission(Addresses nodes);

  /// Why the peer of a TCP socket that was just accepted is not to be served, if so. Empty for
  /// one that has left without a word, as those do that only try whether the port is open.
  [[nodiscard]] std::optional<std::string> Objection(int socket);

 private:
  [[nodiscard]] bool IsJobsUser(uid_t user);

  Addresses nodes_;
  std::unordered_set<uid_t> users_;
};

}  // namespace dslaunch::torch_store
