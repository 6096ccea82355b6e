#pragma once

#include <span>
#include <string>
#include <string_view>

#include "launcher/command/flags/flags.h"

namespace dslaunch {

/// One row of the table behind parsing, --help, the man page and completion.
struct Subcommand {
  std::string_view name;  ///< Empty for running a job.
  std::string_view operands;
  FlagScope scope = FlagScope::kJob;
  std::string_view help;

  [[nodiscard]] bool Takes(const Flag& flag) const;

  /// "dslaunch check [flags] [PROGRAM]"
  [[nodiscard]] std::string Synopsis() const;
};

/// Without `dslaunch agent` and `dslaunch deputy`, which are not for use by hand.
[[nodiscard]] std::span<const Subcommand> AllSubcommands();

/// The subcommand that other tools call `word`, as "stop" for "kill", or else `word`.
[[nodiscard]] std::string_view ResolveSynonym(std::string_view word);

/// Null if there is none of that name.
[[nodiscard]] const Subcommand* FindSubcommand(std::string_view name);

}  // namespace dslaunch
