#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace dslaunch {

/// Whose flag it is. A peer's may be shortened to a unique prefix, and torchrun's has a PET_
/// variable; ours are spelled in full, so that a new one breaks no command line.
enum class Owner : std::uint8_t { kOurs, kDeepSpeed, kTorchrun, kBothPeers };

/// A section of --help.
enum class FlagGroup : std::uint8_t {
  kRanks,
  kNodes,
  kJoining,
  kProgram,
  kOutput,
  kEndings,
  kWatching,
  kGeneral,
  kKeygen,
  kDaemon,
  kJobs,
};

/// The part of the grammar that a flag belongs to. `dslaunch check` takes the flags of a job.
/// So does `rerun`. kJobs is that of the other subcommands about jobs.
enum class FlagScope : std::uint8_t { kJob, kKeygen, kDaemon, kJobs };

enum class Handling : std::uint8_t {
  kWorks,
  kHarmless,  ///< Accepted, with a notice.
  kRefused,
};

/// One row of the table behind parsing, suggestions, --help, the man page and completion.
struct Flag {
  std::string_view name;  ///< With hyphens, and without the leading two.
  char letter = 0;
  std::string_view alias;
  std::string_view value;  ///< "N", "FILE", "a|b"...; empty for a switch.
  std::string_view unset;  ///< The value by which its peer means "not given", such as -1.
  Owner owner = Owner::kOurs;
  FlagGroup group = FlagGroup::kGeneral;
  Handling handling = Handling::kWorks;
  std::string_view help;      ///< What it does; or why it is harmless, or refused and what to do.
  std::string_view needs;     ///< What a job must have for it to matter; empty if it always does.
  bool repeats = false;       ///< Its values add up, where otherwise the last one wins.
  std::string_view only_for;  ///< "ps, status"; empty if each subcommand of its scope takes it.

  [[nodiscard]] bool IsSwitch() const { return value.empty(); }
  [[nodiscard]] bool TakesPath() const {
    return value == "FILE" || value == "DIR" || value == "PATH";
  }
  [[nodiscard]] bool BelongsTo(Owner peer) const {
    return owner == peer || owner == Owner::kBothPeers;
  }
  [[nodiscard]] FlagScope Scope() const;
};

[[nodiscard]] std::span<const Flag> AllFlags();

}  // namespace dslaunch
