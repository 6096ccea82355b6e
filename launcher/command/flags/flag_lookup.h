#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/command/flags/flags.h"

// Names are given without their leading hyphens, and "_" in them is the same as "-".

namespace dslaunch {

/// The flag of exactly that name, or null.
[[nodiscard]] const Flag* FindFlag(std::string_view name, FlagScope scope);

[[nodiscard]] const Flag* FindFlag(char letter, FlagScope scope);

/// The flag of that name, else the peers' flags that start with it. Those of the `preferred` peer,
/// if it has any, hide the other's.
[[nodiscard]] std::vector<const Flag*> MatchFlags(std::string_view name, FlagScope scope,
                                                  std::optional<Owner> preferred);

/// The flag that a mistyped name most likely means, or null.
[[nodiscard]] const Flag* SuggestFlag(std::string_view name, FlagScope scope);

/// As its own launcher's manual writes it: "--num_gpus", "--nproc-per-node".
[[nodiscard]] std::string Spelling(const Flag& flag);

}  // namespace dslaunch
