#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "launcher/base/types.h"
#include "launcher/node/collectives/plain_data.h"

namespace dslaunch {

/// None if it is missing or unreadable. A name that ends in .json is of JSON, any other of a
/// pickle.
[[nodiscard]] PlainData LoadDump(const std::filesystem::path& file);

/// NCCL's own way to a dump, for ranks that our library does not reach. It works only where the
/// user has named the files. We name none: a rank aborts if it cannot make the pipe, as in a
/// container, and the default dump is the user's to keep, but may be that of another job.
class NcclDumpFiles {
 public:
  using Time = std::filesystem::file_time_type;

  explicit NcclDumpFiles(const Environment& environment);

  [[nodiscard]] bool AreNamed() const { return !dump_stem_.empty(); }

  /// Through the pipe. False if the rank does not listen.
  [[nodiscard]] bool Ask(Rank rank) const;

  /// None unless this user has written it since then.
  [[nodiscard]] PlainData Load(Rank rank, Time since) const;

 private:
  std::string dump_stem_;
  std::string pipe_stem_;
};

}  // namespace dslaunch
